#include "report/states.h"

#include <algorithm>
#include <map>

#include "report/phrases.h"

namespace cellfuse::report {

std::vector<LayerStates> statesByLayer(const Report& report) {
  std::vector<LayerStates> layers;
  std::map<std::string, size_t> positions;
  for (const StateInfo& state : report.states) {
    const auto [entry, isNew] = positions.try_emplace(state.layer, layers.size());
    if (isNew) layers.push_back({state.layer});
    std::string& tensors = layers[entry->second].tensors;
    tensors += isNew ? "" : ", ";
    tensors += state.input.empty() ? "" : state.input + " ";
    tensors += typeOf({.kind = "tensor", .dtype = state.dtype, .shape = state.shape});
  }
  return layers;
}

std::string_view howStateIsKept(const Report& report) {
  return report.states.front().input.empty()
             ? "kept between calls, inside the model; resetting the interpreter's variables "
               "starts again"
             : "kept between calls: feed zeros to each state_in_N at first, and then the last "
               "call's state_out_N";
}

std::string_view whenToResetState(const Report& report) {
  if (report.isStream) return {};
  return std::ranges::any_of(report.states, &StateInfo::mayBeUnintended)
             ? "TFLite's fused operators keep state even if the Keras layer was not stateful; if "
               "it was not, or you reset the interpreter before each call, use --reset-state"
             : "if each call is a sequence of its own, use --reset-state";
}

}  // namespace cellfuse::report
