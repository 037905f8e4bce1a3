#include "targets/tflite/open_sizes.h"

#include <algorithm>

#include "ir/cell.h"
#include "ir/kept_state.h"
#include "ir/walk.h"
#include "support/result.h"

namespace cellfuse::tflite_writer {

OpenSizes::OpenSizes(const Graph& graph, const Options& options) {
  for (const Value* input : graph.body().arguments()) {
    const std::string& name = graph.inputs[input->index()].name;
    if (std::ranges::count(options.shapes, name, &ShapeOption::input) == 0) continue;
    for (const Dim& size : input->shape().dims())
      for (const std::string& symbol : size.symbols()) symbols_.insert(symbol);
  }
}

bool OpenSizes::hasBatchOf(const Node& cell) const {
  return std::ranges::any_of(cell.operand(Cell::kX)->shape()[1].symbols(),
                             [&](const std::string& symbol) { return symbols_.contains(symbol); });
}

bool OpenSizes::hasBatchIn(const Graph& graph) const {
  bool found = false;
  walk(graph.body(), [&](const Node& node) { found |= isCell(node.op()) && hasBatchOf(node); });
  return found;
}

void warnOfLateSizes(const Graph& graph, std::vector<Diagnostic>& warnings) {
  std::set<std::string> given;
  for (const Value* input : graph.body().arguments())
    for (const Dim& size : input->shape().dims())
      for (const std::string& symbol : size.symbols()) given.insert(symbol);
  const auto isSettled = [&](const Dim& size) {
    const auto isGiven = [&](const std::string& symbol) { return given.contains(symbol); };
    return size.isKnown() && std::ranges::all_of(size.symbols(), isGiven);
  };
  for (size_t i = 0; i < ownPortCount(graph.outputs); ++i) {
    if (std::ranges::all_of(graph.body().results()[i]->shape().dims(), isSettled)) continue;
    warnings.push_back(warning(Reason::NoFuse, graph.outputs[i].name,
                               "the size of this output may depend on the data, and CompiledModel "
                               "then fails or overruns its buffer")
                           .advise("run it with the Interpreter, or fix that size with --set"));
    return;
  }
}

}  // namespace cellfuse::tflite_writer
