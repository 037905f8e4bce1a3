#include "cells/reversal.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/piece.h"
#include "ir/query.h"
#include "loops/step_guard.h"
#include "rewrite/pattern.h"
#include "support/descent.h"

namespace cellfuse::cells {
namespace {

bool areSameLengths(Value* a, Value* b) {
  if (!a || !b) return a == b;
  std::optional<Ints> first = constantInts(a);
  std::optional<Ints> second = constantInts(b);
  if (!first || !second) return plainLengths(a) == plainLengths(b);
  const auto atLeastOne = [](int64_t length) { return std::max<int64_t>(length, 1); };
  return std::ranges::equal(*first, *second, {}, atLeastOne, atLeastOne);
}

// The axis of a reshape's operand that holds the same positions as `axis` of its result.
std::optional<int> axisBeforeReshape(const Node& node, int axis) {
  const Shape& from = node.operand(0)->shape();
  const Shape& to = node.result()->shape();
  Dim wanted = 1;
  for (int i = 0; i < axis; ++i) wanted = wanted * to[i];
  Dim before = 1;
  for (int i = 0; i < from.rank(); before = before * from[i++])
    if (before.sameAs(wanted) && from[i].sameAs(to[axis])) return i;
  return std::nullopt;
}

constexpr int kLacking = -1;

// Where `axis` of a node's result lies in an operand, if the node treats its positions alike.
std::optional<int> axisBefore(const Node& node, int operand, int axis) {
  const Value* source = node.operand(operand);
  const int rank = node.result()->rank();
  const auto aligned = [&] {
    const int own = axis - (rank - source->rank());
    return own < 0 || source->shape()[own].is(1) ? kLacking : own;
  };
  const auto unless = [&](bool isTouched) {
    return isTouched ? std::nullopt : std::optional(operand == 0 ? axis : kLacking);
  };
  if (source->rank() < 0) return std::nullopt;
  if (isElementwise(node.op())) return aligned();
  if (isReshape(node.op())) return operand > 0 ? kLacking : axisBeforeReshape(node, axis);
  if (isReduction(node.op())) {
    const std::optional<Ints> axes = constantAxes(node.operand(1), node.operand(0)->rank());
    return unless(!axes || axes->empty() || std::ranges::min(*axes) <= axis);
  }
  switch (node.op()) {
    case Op::Transpose: {
      const Ints perm = permutationOf(node);
      return perm.empty() ? std::nullopt : std::optional(static_cast<int>(perm[axis]));
    }
    case Op::Expand:
      return operand == 0 ? aligned() : kLacking;
    case Op::Concat:
      return axisOf(node).value_or(axis) == axis ? std::nullopt : std::optional(axis);
    case Op::Split:
      return unless(axisOf(node).value_or(axis) == axis);
    case Op::Slice:
      return unless(contains(constantAxes(node.operand(3), rank).value_or(Ints{axis}), axis));
    case Op::LayerNormalization:
    case Op::LogSoftmax:
    case Op::Softmax:
      return operand > 0 && axisOf(node, -1) > axis ? aligned() : unless(axisOf(node, -1) <= axis);
    case Op::MatMul:
      return unless(node.operand(1)->rank() != 2 || axis == rank - 1);
    case Op::Gather: {
      const std::optional<int> first = axisOf(node);
      const int count = node.operand(1)->rank();
      if (!first || count < 0) return std::nullopt;
      if (axis >= *first && axis < *first + count) return operand == 1 ? axis - *first : kLacking;
      return operand == 1 ? kLacking : axis < *first ? axis : axis - count + 1;
    }
    default:
      return std::nullopt;
  }
}

class Undoer {
 public:
  explicit Undoer(Builder& b) : b_(b) {}

  Value* undo(Value* x, const Reversal& reversal) {
    if (x->shape()[reversal.timeAxis].is(1) || splatOf(x)) return x;
    if (--budget_ < 0) return nullptr;
    const std::optional<Progression> counter = reversal.lengths ? std::nullopt : progressionOf(x);
    if (counter && counter->countsDownToZero()) {
      cancelled = true;
      Value* steps = b_.iota(b_.cast(b_.sizeOf(x, reversal.timeAxis), x->dtype()));
      Ints units = countingFrom(0, x->rank());
      std::erase(units, reversal.timeAxis);
      return b_.unsqueeze(steps, units);
    }
    const Node* node = x->producer();
    if (!node) return nullptr;
    if (const std::optional<Reversal> own = reversalOf(*node)) {
      const bool isSame = own->timeAxis == reversal.timeAxis &&
                          own->batchAxis == reversal.batchAxis &&
                          areSameLengths(own->lengths, reversal.lengths);
      cancelled |= isSame;
      return isSame ? node->operand(0) : nullptr;
    }
    Values operands = node->operands();
    for (int i = 0; i < node->operandCount(); ++i) {
      if (!operands[i]) continue;
      const std::optional<int> time = axisBefore(*node, i, reversal.timeAxis);
      if (!time) return nullptr;
      if (*time == kLacking) continue;
      Reversal inner{*time, -1, reversal.lengths};
      if (reversal.lengths)
        inner.batchAxis = axisBefore(*node, i, reversal.batchAxis).value_or(kLacking);
      operands[i] = reversal.lengths && inner.batchAxis < 0 ? nullptr : undo(operands[i], inner);
      if (!operands[i]) return nullptr;
    }
    return b_.addMany(node->op(), operands, node->resultCount(), node->attrs())[x->index()];
  }

  bool cancelled = false;

 private:
  Builder& b_;
  int budget_ = 64;
};

}  // namespace

std::optional<Reversal> reversalOf(const Node& node) {
  if (node.is(Op::Flip)) return Reversal{static_cast<int>(node.attrs().getInt("axis"))};
  const int64_t time = node.attrs().getInt("time_axis", 0);
  if (!node.is(Op::ReverseSequence) || time < 0 || time > 1 ||
      node.attrs().getInt("batch_axis", 1) != 1 - time)
    return std::nullopt;
  return Reversal{static_cast<int>(time), static_cast<int>(1 - time), node.operand(1)};
}

Value* undoReversal(Builder& b, Value* x, const Reversal& reversal) {
  if (x->rank() <= std::max(reversal.timeAxis, reversal.batchAxis)) return nullptr;
  Undoer undoer(b);
  Value* plain = undoer.undo(x, reversal);
  return undoer.cancelled ? plain : nullptr;
}

Value* plainLengths(Value* lengths) {
  const Descent descent;
  if (descent.isTooFar()) return lengths;
  using namespace pattern;
  Capture inner;
  lengths = plainIntegers(lengths);
  // ReverseSequence fails on a length that is too large for 32 bits.
  const Node* cast = lengths->producer(Op::Cast);
  const bool narrows =
      cast && lengths->dtype() == DType::I32 && cast->operand(0)->dtype() == DType::I64;
  if (narrows || lengths->producer(Op::Expand))
    return plainLengths(lengths->producer()->operand(0));
  return matches(lengths, Max(inner, Is(1))) ? plainLengths(*inner) : lengths;
}

}  // namespace cellfuse::cells
