#include "ir/kept_state.h"

#include <algorithm>

namespace cellfuse {
namespace {

constexpr const char* kMark = "cellfuse.kept";

bool isKept(const Port& port) {
  return !port.passthrough.empty() && port.passthrough.front().first == kMark;
}

}  // namespace

void markKeptInput(Port& input, const Location& owner, std::optional<Tensor> saved) {
  input.name = "the state of " + owner;
  input.defaultValue = std::move(saved);
  input.passthrough = {{kMark, owner}};
}

void markKeptOutput(Port& output) {
  output.name = "the next state";
  output.passthrough = {{kMark, ""}};
}

Value* addKeptInput(Graph& graph, const Location& owner, Type type, std::optional<Tensor> saved) {
  Value* input = graph.addInput(owner, std::move(type));
  markKeptInput(graph.inputs.back(), owner, std::move(saved));
  return input;
}

void addKeptOutput(Graph& graph, Value* next) {
  graph.addOutput({}, next);
  markKeptOutput(graph.outputs.back());
}

size_t ownPortCount(const std::vector<Port>& ports) {
  return std::ranges::find_if(ports, isKept) - ports.begin();
}

const Location& keeperOf(const Port& input) { return input.passthrough.at(0).second; }

}  // namespace cellfuse
