#include "loops/empty.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse {
namespace {

Dim stepCountOf(const Node& node) {
  if (isCell(node.op())) return node.operand(0)->shape()[0];
  if (node.is(Op::Scan)) return ScanView(node).inputs.front().sequence->shape()[0];
  const bool picksLast = node.is(Op::Gather) && constantInt(node.operand(1)) == -1;
  const std::optional<int> axis = picksLast ? axisOf(node) : std::nullopt;
  return axis ? node.operand(0)->shape()[*axis] : Dim();
}

}  // namespace

Value* hasSteps(Builder& b, Value* sequence, int axis) {
  if (provenAtMost(1, sequence->shape()[axis])) return b.scalar(DType::Bool, 1);
  return b.add(Op::Greater, {b.sizeOf(sequence, axis), b.intScalar(0)});
}

Value* unlessEmpty(Builder& b, Value* sequence, Value* last, Value* first) {
  Value* condition = hasSteps(b, sequence);
  if (constantInt(condition) == 1 || last == first) return last;
  if (last->type().isTensor() && isFloat(last->dtype())) {
    if (haveSameShape(first, last)) return b.add(Op::Where, {condition, last, first});
    if (const std::optional<double> number = splatOf(first))
      return b.add(Op::Where, {condition, last, b.scalar(last->dtype(), *number)});
  }
  // A select would broadcast the two against each other.
  const auto giving = [&](Value* value) {
    std::unique_ptr<Region> region = b.newRegion();
    region->setResults({value});
    return region;
  };
  std::unique_ptr<Region> then = giving(last);
  return b.addIf(condition, std::move(then), giving(first))->result();
}

bool assumeSteps(Graph& graph) {
  const std::vector<Node*> nodes = graph.body().nodes();
  Dims counts;
  for (const Node* node : nodes)
    if (const Dim count = stepCountOf(*node); count.isKnown()) counts.push_back(count);
  bool changed = false;
  for (Node* node : nodes) {
    if (!node->is(Op::Greater) || !node->isUsed() || node->result()->rank() != 0 ||
        constantInt(node->operand(1)) != 0 ||
        std::ranges::count(counts, scalarContents(node->operand(0))) == 0)
      continue;
    node->result()->replaceAllUsesWith(graph.constant(Tensor::scalar(DType::Bool, 1)));
    changed = true;
  }
  return changed;
}

}  // namespace cellfuse
