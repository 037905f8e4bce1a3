#include "ir/kept_state.h"

#include <algorithm>

namespace cellfuse {
namespace {

constexpr const char* kMark = "cellfuse.kept";
constexpr const char* kStorage = "cellfuse.kept.storage";
constexpr const char* kSharedKey = "cellfuse.kept.shared";
constexpr const char* kVariableTensor = "variable tensor";

bool isKept(const Port& port) {
  return !port.passthrough.empty() && port.passthrough.front().first == kMark;
}

Keeper keeperOf(const Port& input) {
  const Metadata& marks = input.passthrough;
  return {marks.at(0).second, marks.at(1).second == kVariableTensor, marks.at(2).second};
}

}  // namespace

void markKeptInput(Port& input, const Keeper& keeper, std::optional<Tensor> saved) {
  input.name = "the state of " + keeper.name;
  input.defaultValue = std::move(saved);
  input.passthrough = {{kMark, keeper.name},
                       {kStorage, keeper.isVariableTensor ? kVariableTensor : ""},
                       {kSharedKey, keeper.sharedKey}};
}

void markKeptOutput(Port& output) {
  output.name = "the next state";
  output.passthrough = {{kMark, ""}};
}

Value* addKeptInput(Graph& graph, const Keeper& keeper, Type type, std::optional<Tensor> saved) {
  Value* input = graph.addInput(keeper.name, std::move(type));
  markKeptInput(graph.inputs.back(), keeper, std::move(saved));
  return input;
}

void addKeptOutput(Graph& graph, Value* next) {
  graph.addOutput({}, next);
  markKeptOutput(graph.outputs.back());
}

size_t ownPortCount(const std::vector<Port>& ports) {
  return std::ranges::find_if(ports, isKept) - ports.begin();
}

std::vector<KeptState> keptStatesOf(const Graph& graph) {
  std::vector<KeptState> states;
  size_t output = ownPortCount(graph.outputs);
  for (size_t i = ownPortCount(graph.inputs); i < graph.inputs.size(); ++i)
    states.push_back({keeperOf(graph.inputs[i]), graph.body().arguments()[i],
                      graph.body().results().at(output++), graph.inputs[i].defaultValue});
  return states;
}

Refusal cannotKeep(const Location& keeper, const std::string& why) {
  return refuse(Reason::StateReset, keeper, "its state cannot be kept between calls: {}", why)
      .advise("with --reset-state, every call starts from the saved state");
}

}  // namespace cellfuse
