#include "ops/infer/equal_sizes.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse {
namespace {

Dim sizeOf(const Value* value, int64_t axis) { return value ? value->shape()[axis] : Dim(); }

std::vector<Dims> equalSizesOfConcat(const Node& node) {
  const std::optional<int> joined = axisOf(node);
  std::vector<Dims> groups;
  for (int axis = 0; joined && axis < node.operand(0)->rank(); ++axis) {
    if (axis == *joined) continue;
    Dims& group = groups.emplace_back();
    // ONNX Runtime ignores the other sizes of an empty part.
    for (const Value* part : node.operands())
      if (provenAtMost(1, unpinned(sizeOf(part, *joined)))) group.push_back(sizeOf(part, axis));
  }
  return groups;
}

// Groups of sizes that the node needs to be equal. Where it broadcasts, it needs no such thing.
std::vector<Dims> equalSizesOf(const Node& node) {
  const auto size = [&](int operand, int64_t axis) { return sizeOf(node.operand(operand), axis); };
  switch (node.op()) {
    case Op::Concat:
      return equalSizesOfConcat(node);
    case Op::MatMul:
      return {{size(0, -1), size(1, node.operand(1)->rank() == 1 ? 0 : -2)}};
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN: {
      const op::OnnxCell cell(node);
      return {{sizeOf(cell.x(), 1), sizeOf(cell.lengths(), 0), sizeOf(cell.h0(), 1),
               sizeOf(cell.c0(), 1)}};
    }
    case Op::ReverseSequence:
      return {{size(0, op::ReverseSequence(node).batchAxis()), size(1, 0)}};
    case Op::Scan: {
      Dims lengths;
      for (const Stacked& input : ScanView(node).inputs)
        lengths.push_back(sizeOf(input.sequence, 0));
      return {lengths};
    }
    default:
      return {};
  }
}

bool uniteWithin(const Dims& group, Graph& graph) {
  bool changed = false;
  for (const Dim& kept : group)
    for (const Dim& old : group)
      if (kept.symbolName() && old.symbolName() && kept.str() < old.str() &&
          areNamesakes(kept, old))
        changed |= replaceSizeInInputs(graph, old, kept);
  return changed;
}

// A Scan takes at least one step. A Loop or a branch may not run, and so proves nothing.
bool uniteIn(const Region& region) {
  bool changed = false;
  for (const Node* node : region.nodes()) {
    if (!node->isUsed()) continue;
    for (const Dims& group : equalSizesOf(*node)) changed |= uniteWithin(group, region.graph());
    if (node->is(Op::Scan)) changed |= uniteIn(node->region());
  }
  return changed;
}

}  // namespace

bool replaceSizeInInputs(Graph& graph, const Dim& old, const Dim& kept) {
  bool found = false;
  for (Value* input : graph.body().arguments()) {
    Type type = input->type();
    Dims dims = type.shape.dims();
    if (std::ranges::count(dims, old) == 0) continue;
    std::ranges::replace(dims, old, kept);
    type.shape = dims;
    input->setType(type);
    found = true;
  }
  return found;
}

void uniteEqualSizes(Graph& graph) {
  // Each round leaves fewer symbols.
  while (uniteIn(graph.body())) inferGraph(graph);
}

}  // namespace cellfuse
