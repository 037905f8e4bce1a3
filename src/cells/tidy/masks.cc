#include "cells/tidy/masks.h"

#include <algorithm>

#include "ir/indexing.h"
#include "loops/step_guard.h"
#include "ops/piece.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse::cells {
namespace {

Ints longAxesOf(const Value* value) {
  Ints axes;
  for (int axis = -value->rank(); axis < 0; ++axis)
    if (!value->shape()[axis].is(1)) axes.push_back(axis);
  return axes;
}

Value* lengthsOfConstant(Builder& b, const Tensor& mask) {
  Ints lengths(mask.dim(1));
  for (int64_t i = 0; i < mask.size(); ++i) {
    int64_t& length = lengths[i % mask.dim(1)];
    if (mask.intAt(i) == 0) continue;
    if (length++ != i / mask.dim(1)) return nullptr;
  }
  return b.ints(lengths);
}

// Whether a node keeps the order of the long axes, or swaps the two; nothing if it does more.
std::optional<bool> swapsLongAxes(const Node& node) {
  const Value* from = node.operand(0);
  const Value* to = node.result();
  if (node.is(Op::Not) ||
      (node.is(Op::Cast) && (from->dtype() == DType::Bool || to->dtype() == DType::Bool)))
    return false;
  if (node.is(Op::Transpose)) {
    Ints perm = permutationOf(node);
    std::erase_if(perm, [&](int64_t axis) { return from->shape()[axis].is(1); });
    return !std::ranges::is_sorted(perm);
  }
  const auto keepsSize = [&](int64_t a, int64_t c) {
    return from->shape()[a].sameAs(to->shape()[c]);
  };
  if (isReshape(node.op()) && from->rank() >= 0 &&
      std::ranges::equal(longAxesOf(from), longAxesOf(to), keepsSize))
    return false;
  return std::nullopt;
}

}  // namespace

Value* lengthsBehind(Builder& b, Value* mask) {
  if (mask->constant()) return lengthsOfConstant(b, *mask->constant());
  const Dim steps = mask->shape()[0];
  if (const Node* spread = mask->producer(Op::Expand)) mask = spread->operand(0);
  if (mask->rank() != 2 || !mask->shape()[0].sameAs(steps) || steps.is(1)) return nullptr;
  bool negated = false;
  bool isTimeLast = false;
  for (const Node* node = mask->producer(); node && node->operandCount() > 0;
       node = mask->producer()) {
    const std::optional<bool> swaps = swapsLongAxes(*node);
    if (!swaps) break;
    negated ^= node->is(Op::Not);
    isTimeLast ^= *swaps;
    mask = node->operand(0);
  }
  const std::optional<Inequality> test = inequalityOf(mask, negated);
  const std::optional<Progression> counter = test ? progressionOf(test->low) : std::nullopt;
  if (!test || !counter || counter->step != 1 || !counter->start.isConstant() ||
      test->high->rank() < 0)
    return nullptr;
  const Ints axes = longAxesOf(mask);
  const Ints timeAxis{isTimeLast ? axes.back() : axes.front()};
  if (longAxesOf(test->low) != timeAxis || contains(longAxesOf(test->high), timeAxis[0]))
    return nullptr;
  Value* lengths = b.reshape(plainIntegers(test->high), {-1});
  const int64_t offset = test->slack - counter->start.value();
  return offset == 0 ? lengths : b.add(Op::Add, {b.cast(lengths, DType::I64), b.intScalar(offset)});
}

Value* validCountOf(Builder& b, Value* mask) {
  const Node* lengths = mask->producer(Op::LengthMask);
  if (!lengths)
    return b.add(Op::ReduceSum, {b.cast(mask, DType::I64), b.ints({0})}, {{"keepdims", 0}});
  Value* count = b.cast(lengths->operand(0), DType::I64);
  if (op::LengthMask(*lengths).isInRange()) return count;
  return b.add(Op::Clip, {count, b.intScalar(0), lengths->operand(1)});
}

Value* emptyRowsOf(Builder& b, Value* mask) {
  return b.unsqueeze(b.add(Op::Equal, {validCountOf(b, mask), b.intScalar(0)}), {1});
}

Value* finalStateOf(Builder& b, const Cell& cell, size_t result, Value* last) {
  Value* initial = cell.spec.zeroWhenEmpty ? nullptr : result == 1 ? cell.h0 : cell.c0;
  return b.add(Op::Where, {emptyRowsOf(b, cell.mask),
                           initial ? initial : b.scalar(cell.spec.w.dtype(), 0), last});
}

Packing::Packing(Builder& b, Value* mask, targets::Scatter scatter)
    : b_(b),
      mask_(mask),
      scatter_(scatter),
      isPacked_(mask->producer(Op::LengthMask) != nullptr),
      batch_(b.sizeOf(validCountOf(b, mask), 0)) {}

Value* Packing::flatIndex(Value* steps) {
  return b_.add(Op::Add, {b_.add(Op::Mul, {steps, batch_}), b_.iota(batch_)});
}

Value* Packing::take(Value* x, Value* indices) {
  return b_.add(Op::Gather, {b_.add(Op::Flatten, {x}, {{"axis", 2}}), indices});
}

// The skipped steps go behind the valid ones, so that this is a permutation.
Value* Packing::destinations() {
  Value* seen = b_.add(Op::CumSum, {b_.cast(mask_, DType::I64), b_.intScalar(0)});
  Value* time = b_.unsqueeze(b_.iota(b_.sizeOf(mask_, 0)), {1});
  Value* behind = b_.add(Op::Add, {validCountOf(b_, mask_), b_.add(Op::Sub, {time, seen})});
  return flatIndex(b_.add(Op::Where, {mask_, b_.add(Op::Sub, {seen, b_.intScalar(1)}), behind}));
}

Value* Packing::sources() {
  Value* flat = b_.reshape(destinations(), {-1});
  Value* places = b_.iota(b_.sizeOf(flat, 0));
  if (scatter_ == targets::Scatter::Overwrite)
    return b_.add(Op::ScatterElements, {flat, flat, places});
  return b_.add(Op::ScatterElements, {b_.fill(b_.shapeOf(flat), flat->dtype(), 0), flat, places},
                {{"reduction", std::string("add")}});
}

Value* Packing::pack(Value* x) {
  return isPacked_ ? x : take(x, b_.add(Op::Reshape, {sources(), b_.shapeOf(mask_)}));
}

Value* Packing::unpack(Value* y) { return isPacked_ ? y : take(y, destinations()); }

Value* Packing::packedMask() {
  if (isPacked_) return mask_;
  return b_.add(Op::LengthMask, {validCountOf(b_, mask_), b_.sizeOf(mask_, 0)}, {{"in_range", 1}});
}

Value* Packing::rotate(Value* x, Value* firstSteps) {
  Value* steps = b_.sizeOf(mask_, 0);
  Value* time = b_.add(Op::Add, {b_.unsqueeze(b_.iota(steps), {1}), firstSteps});
  return take(x, flatIndex(b_.add(Op::Mod, {time, steps})));
}

Value* Packing::moveToEnd(Value* packed) { return rotate(packed, validCountOf(b_, mask_)); }

Value* Packing::moveToFront(Value* y) {
  return rotate(y, b_.add(Op::Sub, {b_.sizeOf(mask_, 0), validCountOf(b_, mask_)}));
}

Value* Packing::lastValidStep(Value* packed) {
  Value* last = b_.add(Op::Sub, {validCountOf(b_, mask_), b_.intScalar(1)});
  return take(packed, flatIndex(b_.add(Op::Max, {last, b_.intScalar(0)})));
}

Value* Packing::hold(Value* y, Value* first) {
  Value* oneStep = b_.shapeFrom({b_.intScalar(1), b_.sizeOf(y, 1), b_.sizeOf(y, 2)});
  Value* start = first ? b_.add(Op::Expand, {first, oneStep}) : b_.fill(oneStep, y->dtype(), 0);
  Value* extended = b_.concat({start, y}, 0);
  if (isPacked_) {
    Value* taken = b_.add(Op::Add, {b_.unsqueeze(b_.iota(b_.sizeOf(y, 0)), {1}), b_.intScalar(1)});
    return take(extended, flatIndex(b_.add(Op::Min, {taken, validCountOf(b_, mask_)})));
  }
  Value* seen = b_.add(Op::CumSum, {b_.cast(mask_, DType::I64), b_.intScalar(0)});
  Value* positions = b_.concat({b_.iota(batch_), b_.add(Op::Add, {sources(), batch_})}, 0);
  return take(extended, b_.add(Op::Gather, {positions, flatIndex(seen)}));
}

}  // namespace cellfuse::cells
