#include "report/states.h"

#include <algorithm>
#include <map>

#include "report/phrases.h"

namespace cellfuse::report {
namespace {

// State that outlasts a resize also outlasts a reset that comes with it: LiteRT treats both alike.
bool resizingHidesReset(const Report& report) {
  const auto isOpen = [](const Size& size) { return !std::holds_alternative<int64_t>(size); };
  const auto canResize = [&](const TensorInfo& input) {
    return input.shape && std::ranges::any_of(*input.shape, isOpen);
  };
  return !std::ranges::all_of(report.states, &StateInfo::mayBeUnintended) &&
         std::ranges::any_of(report.inputs, canResize);
}

}  // namespace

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
  if (report.target == Target::C)
    return "kept between calls, in the result's memory; its init function starts again";
  if (!report.states.front().input.empty())
    return "kept between calls: feed zeros to each state_in_N at first, and then the last call's "
           "state_out_N";
  if (std::ranges::any_of(report.states, &StateInfo::outlastsReset))
    return "kept between calls, inside the model; no reset reaches it, so to start again, load the "
           "model anew";
  if (resizingHidesReset(report))
    return "kept between calls, inside the model; resetting the interpreter's variables starts "
           "again, but to start again at another size, make a new interpreter";
  return "kept between calls, inside the model; resetting the interpreter's variables starts again";
}

std::string_view whenToResetState(const Report& report) {
  if (report.isStream) return {};
  return std::ranges::any_of(report.states, &StateInfo::mayBeUnintended)
             ? "TFLite's fused operators keep state even if the Keras layer was not stateful; if "
               "it was not, or you reset the interpreter before each call, use --reset-state"
             : "if each call is a sequence of its own, use --reset-state";
}

}  // namespace cellfuse::report
