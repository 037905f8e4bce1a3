#include "cells/tidy/rules.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "cells/cells.h"
#include "cells/tidy/masks.h"
#include "loops/empty.h"
#include "ops/axes.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse {
namespace cells {
namespace {

// Whether the node computes each [i,j,:] from the same place in its operands, and from constants.
bool worksOnRows(const Node& node) {
  const Value* result = node.result();
  // These state their result's sizes.
  if (result->rank() != 3 || node.resultCount() != 1 || isReshape(node.op()) ||
      has(node.op(), kBroadcasts))
    return false;
  for (const int axis : {0, 1}) {
    if (!treatsPositionsAlike(result, axis)) return false;
    for (int i = 0; i < node.operandCount(); ++i) {
      const Value* operand = node.operand(i);
      const std::optional<int> own = axisBefore(result, i, axis);
      if (operand &&
          (operand->constant() ? own && !operand->shape()[*own].is(1)
                               : own != axis || operand->rank() != 3 ||
                                     !operand->shape()[axis].sameAs(result->shape()[axis])))
        return false;
    }
  }
  return true;
}

/// The nodes between some leaves and `x`, in order, if all of them work on rows.
std::optional<std::vector<Node*>> rowWorkBehind(Value* x,
                                                const std::function<bool(Value*)>& isLeaf) {
  constexpr size_t kMostNodes = 64;
  std::vector<Node*> nodes;
  for (Values pending{x}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (!value || value->constant() || isLeaf(value)) continue;
    Node* node = value->producer();
    if (std::ranges::count(nodes, node) > 0) continue;
    if (!node || value->region() != x->region() || value->index() != 0 || !worksOnRows(*node) ||
        nodes.size() == kMostNodes)
      return std::nullopt;
    nodes.push_back(node);
    pending.insert(pending.end(), node->operands().begin(), node->operands().end());
  }
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->isBefore(*b); });
  return nodes;
}

bool isUsedOnlyBy(const Node& node, const std::vector<Node*>& users) {
  return std::ranges::all_of(node.result()->uses(), [&](const Use& use) {
    return std::ranges::count(users, use.user) > 0 || (isCell(use.user->op()) && use.operand == 0);
  });
}

Value* beforeSwap(const Value* value) {
  const Node* swap = value->producer(Op::Transpose);
  return swap && permutationOf(*swap) == Ints{1, 0, 2} ? swap->operand(0) : nullptr;
}

bool comesFromCell(const Value* value) {
  if (const Value* timeMajor = beforeSwap(value)) value = timeMajor;
  const Node* node = value->producer();
  return node && (isCell(node->op()) || node->is(Op::Hold)) && value->index() == 0;
}

// The axis of which a Gather or a Slice takes the last position alone.
std::optional<int> axisOfLastPosition(const Node& node) {
  if (splatOf(node.operand(1)) != -1.0) return std::nullopt;
  if (node.is(Op::Gather)) return node.operand(1)->rank() == 0 ? axisOf(node) : std::nullopt;
  const op::Slice slice(node);
  return splatOf(slice.ends()) >= kFarIndex ? slice.loneAxis() : std::nullopt;
}

// The slice of an empty sequence has no last step. Squeezing it fails in the source too.
Value* asSliceOf(Builder& b, const Node& slice, Value* step, Value* sequence, int axis) {
  const auto dropsAxis = [&](const Use& use) {
    return use.user->is(Op::Squeeze) && constantAxes(use.user->operand(1), 3) == Ints{axis};
  };
  if (std::ranges::all_of(slice.result()->uses(), dropsAxis)) return step;
  return b.sliceBetween(step, axis, b.intScalar(0),
                        b.cast(hasSteps(b, sequence, axis), DType::I64));
}

// The cells under one mask, run on packed steps from the first to the last.
class PackedStack {
 public:
  explicit PackedStack(const std::vector<Node*>& cells)
      : cells_(cells), mask_(cells.front()->operand(1)) {}

  bool isStacked() const {
    std::unordered_set<const Value*> outputs;
    const auto isOutput = [&](Value* value) { return outputs.contains(beforeHold(value)); };
    for (const Node* cell : cells_) {
      if (!cell->operand(0)->constant() && rowWorkBehind(cell->operand(0), isOutput)) return true;
      outputs.insert(cell->result());
    }
    return false;
  }

  void pack(targets::Scatter scatter) {
    for (Node* node : cells_) {
      Builder b(*node);
      Packing packing(b, mask_, scatter);
      Cell cell = Cell::of(*node);
      cell.x = packed(b, packing, cell.x);
      cell.mask = b.add(Op::LengthMask, {validCountOf(b, mask_), b.sizeOf(mask_, 0)},
                        {{"in_range", 1}, {"packed", 1}});
      Values results = b.cell(cell)->results();
      Value* y = std::exchange(results[0], packing.unpack(results[0]));
      packed_.set(results[0], y);
      for (Value* result : node->results()) result->replaceAllUsesWith(results[result->index()]);
    }
  }

 private:
  // What a masked step holds does not matter to a cell that skips it.
  Value* beforeHold(Value* value) const {
    const Node* hold = value->producer(Op::Hold);
    return hold && hold->operand(1) == mask_ ? hold->operand(0) : value;
  }

  Value* packed(Builder& b, Packing& packing, Value* x) {
    const auto isPacked = [&](Value* value) {
      if (packed_.contains(beforeHold(value))) packed_.set(value, packed_(beforeHold(value)));
      return packed_.contains(value);
    };
    const auto nodes = x->constant() ? std::nullopt : rowWorkBehind(x, isPacked);
    const auto wouldRunTwice = [&](const Node* node) {
      return isProduct(node->op()) && !isUsedOnlyBy(*node, *nodes);
    };
    if (!nodes || std::ranges::any_of(*nodes, wouldRunTwice)) {
      packed_.set(x, packing.pack(x));
    } else {
      for (const Node* node : *nodes) b.clone(*node, packed_);
    }
    return packed_(x);
  }

  const std::vector<Node*>& cells_;
  Value* mask_;
  ValueMap packed_;
};

}  // namespace

Result<Patch> takeLastStepFirst(Node& root) {
  Value* x = root.operand(0);
  const std::optional<int> axis = x->rank() == 3 ? axisOfLastPosition(root) : std::nullopt;
  if (!axis || *axis == 2 || x->constant()) return noMatch();
  const auto isSequence = [&](const Value* value) {
    return comesFromCell(value) && (beforeSwap(value) ? 1 : 0) == *axis;
  };
  const std::optional<std::vector<Node*>> nodes = rowWorkBehind(x, isSequence);
  if (!nodes || (nodes->empty() && root.is(Op::Gather))) return noMatch();
  std::vector<Node*> users = *nodes;
  users.push_back(&root);
  const auto isUser = [&](const Use& use) { return std::ranges::count(users, use.user) > 0; };
  for (const Node* node : *nodes)
    if (!std::ranges::all_of(node->result()->uses(), isUser)) return noMatch();

  Patch patch(root);
  ValueMap last;
  Value* sequence = nullptr;
  const auto lastOf = [&](Value* value) {
    if (!value || !isSequence(value)) return last(value);
    sequence = value;
    return patch.unsqueeze(patch.pick(value, *axis, -1), {*axis});
  };
  for (const Node* node : *nodes) {
    Values operands;
    for (Value* operand : node->operands()) operands.push_back(lastOf(operand));
    last.set(node->result(), patch.add(node->op(), operands, node->attrs()));
  }
  Value* step = lastOf(x);
  patch.replace(root.result(), root.is(Op::Gather) ? patch.squeeze(step, {*axis})
                                                   : asSliceOf(patch, root, step, sequence, *axis));
  return patch;
}

Result<Patch> stayTimeMajor(Node& root) {
  const auto isCellInput = [](const Use& use) { return isCell(use.user->op()); };
  Value* x = beforeSwap(root.result());
  if (!x || x->constant() || std::ranges::none_of(root.result()->uses(), isCellInput))
    return noMatch();
  ValueMap map;
  const auto nodes = rowWorkBehind(x, [&](Value* value) {
    if (beforeSwap(value)) map.set(value, beforeSwap(value));
    return map.contains(value);
  });
  if (!nodes || nodes->empty()) return noMatch();
  std::vector<Node*> users = *nodes;
  users.push_back(&root);
  if (!std::ranges::all_of(*nodes, [&](const Node* node) { return isUsedOnlyBy(*node, users); }))
    return noMatch();
  Patch patch(root);
  for (const Node* node : *nodes) patch.clone(*node, map);
  if (!haveSameShape(map(x), root.result())) return noMatch();
  patch.replace(root.result(), map(x));
  return patch;
}

}  // namespace cells

bool sharePackings(Graph& graph, const targets::Target& target) {
  if (!target.abilities.canPack) return false;
  std::map<uint32_t, std::vector<Node*>> byMask;
  for (Node* node : graph.body().nodes()) {
    const Value* mask = isCell(node->op()) ? node->operand(1) : nullptr;
    if (mask && !mask->producer(Op::LengthMask) && target.accept(*node))
      byMask[mask->id()].push_back(node);
  }
  bool changed = false;
  for (const auto& [mask, cells] : byMask) {
    cells::PackedStack stack(cells);
    if (!stack.isStacked()) continue;
    stack.pack(target.abilities.scatter);
    changed = true;
  }
  return changed;
}

}  // namespace cellfuse
