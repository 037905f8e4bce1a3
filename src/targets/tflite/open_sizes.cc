#include "targets/tflite/open_sizes.h"

#include <algorithm>

#include "ir/cell.h"
#include "ir/walk.h"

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

}  // namespace cellfuse::tflite_writer
