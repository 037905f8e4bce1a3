#include "cells/tidy/batch.h"

#include <algorithm>

#include "cells/algebra/rows.h"
#include "cells/cells.h"
#include "ir/cell.h"
#include "ir/walk.h"
#include "rewrite/patch.h"

namespace cellfuse {
namespace cells {
namespace {

// Both kinds of node take a sequence and a mask, and then states.
constexpr int kMask = 1;
constexpr int kFirstState = 2;

int batchAxisOf(int operand) { return operand < kFirstState ? 1 : 0; }
int batchedOperandCount(const Node& node) { return std::min(node.operandCount(), 4); }

// Sizes that `whole` does not mention were held equal to another by an operator, such as Concat.
bool mayBroadcast(const Values& parts, int axis, const Dim& whole) {
  const std::vector<std::string> free = whole.symbols();
  Dims sizes;
  for (const Value* part : parts) {
    const Dim size = part->shape()[axis];
    const bool isTied =
        !size.isConstant() && !free.empty() && !std::ranges::includes(free, size.symbols());
    if (!isTied && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  }
  return sizes.size() > 1;
}

// A mask of lengths stays one.
Value* spreadOperand(Builder& b, Value* operand, int axis, Value* batchOf, int batchAxis) {
  const Node* mask = operand->producer(Op::LengthMask);
  if (!mask) return withBatch(b, operand, axis, batchOf, batchAxis);
  Value* lengths = withBatch(b, mask->operand(0), 0, batchOf, batchAxis);
  if (lengths == mask->operand(0)) return operand;
  return b.add(Op::LengthMask, {lengths, mask->operand(1)}, mask->attrs());
}

// Each operand meets the others twice, so that the widest reaches those in front of it too.
Values spreadOperands(Builder& b, const Node& node) {
  Values operands = node.operands();
  int lead = batchedOperandCount(node) - 1;
  while (!operands[lead]) --lead;
  const auto spread = [&](int index, int like) {
    if (operands[index] && operands[like])
      operands[index] =
          spreadOperand(b, operands[index], batchAxisOf(index), operands[like], batchAxisOf(like));
  };
  for (int i = 0; i < lead; ++i) spread(lead, i);
  for (int i = 0; i < lead; ++i) spread(i, lead);
  return operands;
}

// Two directions keep one x and one mask, so that they can become one operator. Their states keep
// their own batches, which the runtime then holds against x.
void shareSequences(Builder& b, const Node& node, Values& own, const Values& other) {
  Value* x = withBatch(b, own[0], 1, other[0], 1);
  if (x == own[0]) return;
  if (!own[kFirstState]) {
    Value* width = b.intScalar(Cell::of(node).spec.outputSize());
    own[kFirstState] = b.fill(b.shapeFrom({b.sizeOf(own[0], 1), width}), x->dtype(), 0);
  }
  own[0] = x;
}

bool spreadTogether(const std::vector<Node*>& nodes) {
  Patch patch(*nodes.front());
  std::vector<Values> operands;
  for (const Node* node : nodes) operands.push_back(spreadOperands(patch, *node));
  if (std::ranges::equal(nodes, operands, {}, [](const Node* node) { return node->operands(); }))
    return false;
  if (nodes.size() == 2) {
    Values& first = operands[0];
    Values& second = operands[1];
    shareSequences(patch, *nodes[0], first, second);
    shareSequences(patch, *nodes[1], second, first);
    if (first[kMask]) first[kMask] = spreadOperand(patch, first[kMask], 1, first[0], 1);
    std::copy_n(first.begin(), kFirstState, second.begin());
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = *nodes[i];
    patch.setLoc(node.loc());
    patch.replaceResults(
        node, patch.addNode(node.op(), operands[i], node.resultCount(), node.attrs())->results());
  }
  return static_cast<bool>(std::move(patch).apply());
}

}  // namespace

bool broadcastsRows(const Node& node) {
  return node.is(Op::Hold) || (isCell(node.op()) && formOf(node.attrs()) != CellForm::Operator);
}

Value* joinColumns(Builder& b, Values parts, const Dims& whole) {
  for (const int axis : {0, 1}) {
    if (!mayBroadcast(parts, axis, whole[axis])) continue;
    for (Value* part : parts) parts[0] = withBatch(b, parts[0], axis, part, axis);
    for (Value*& part : parts) part = withBatch(b, part, axis, parts[0], axis);
  }
  return b.concat(parts, 2);
}

std::vector<Node*> oppositesOf(const Node& cell) {
  std::vector<Node*> found;
  for (const auto& [other, operand] : cell.operand(0)->uses())
    if (other->is(cell.op()) && operand == 0 && other->parent() == cell.parent() &&
        Cell::of(*other).spec.reverse != Cell::of(cell).spec.reverse)
      found.push_back(other);
  std::ranges::sort(found, [](const Node* a, const Node* b) { return a->isBefore(*b); });
  return found;
}

Node* otherDirectionOf(const Node& cell) {
  for (Node* other : oppositesOf(cell))
    if (other->isUsed() && other->operand(kMask) == cell.operand(kMask)) return other;
  return nullptr;
}

}  // namespace cells

bool spreadOverBatches(Graph& graph) {
  using namespace cells;
  bool changed = false;
  walk(graph.body(), [&](Node& node) {
    if (!broadcastsRows(node)) return;
    Node* other = isCell(node.op()) ? otherDirectionOf(node) : nullptr;
    const bool isPair = other && node.isBefore(*other) && broadcastsRows(*other) &&
                        !Dependence(*node.parent(), node.results())(other->result());
    changed |= isPair ? spreadTogether({&node, other}) : spreadTogether({&node});
  });
  return changed;
}

}  // namespace cellfuse
