// Operators that move elements, or make them from sizes. Most only change addresses.

#include <algorithm>
#include <cmath>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

Array reshaped(Emitter& e, const Node& node) {
  const Array x = e(node.operand(0));
  Dims sizes;
  for (const Dim& size : node.result()->shape().dims()) sizes.push_back(e.translate(size));
  const Dims stated = node.is(Op::Reshape) && op::Reshape(node).allowsZero()
                          ? e.numbersOf(node.operand(1)).value_or(Dims())
                          : Dims();
  for (size_t axis = 0; axis < std::min(sizes.size(), stated.size()); ++axis)
    if (!sizes[axis].isKnown() && !stated[axis].is(-1)) sizes[axis] = stated[axis];
  // One size follows from the others.
  if (const auto open = std::ranges::find(sizes, false, &Dim::isKnown); open != sizes.end()) {
    *open = 1;
    *open = floorDiv(x.count(), Shape(sizes).elementCount());
  }
  for (Dim& size : sizes) size = e.checkedSize(size);
  return e.reshape(x, sizes);
}

Dim isNegative(const Dims& number) { return isLess(number[0], 0); }

// A bound of a Slice, as a position from 0 to `size`. A backward one counts the positions up to and
// including its own, so its `shift` is 1.
Dim sliceBound(Emitter& e, const Value* bounds, size_t index, const Dim& size, int shift) {
  if (const std::optional<Dims> numbers = e.numbersOf(bounds)) {
    const Dim& bound = numbers->at(index);
    if (provenAtMost(kFarIndex, bound)) return size;
    if (provenAtMost(bound, -kFarIndex)) return 0;
    const Dim isFromEnd = provenAtMost(0, bound)    ? Dim(0)
                          : provenAtMost(bound, -1) ? Dim(1)
                                                    : e.computed({bound}, isNegative);
    return e.computed({bound, isFromEnd, size}, [&](const Dims& x) {
      return minOf(maxOf(x[0] + x[1] * x[2] + shift, 0), x[2]);
    });
  }
  const Array given = e.cast(e(bounds).picked(0, static_cast<int64_t>(index)), DType::I64);
  const Array bound = e.apply(Op::Min, {given, Array::number(size)});
  const Array fromFront =
      e.apply(Op::Where, {e.apply(Op::Less, {bound, Array::number(0)}, DType::Bool),
                          e.apply(Op::Add, {bound, Array::number(size)}), bound});
  return e.readSize(e.apply(Op::Add, {fromFront, Array::number(shift)}), size);
}

Arrays sliced(Emitter& e, const Node& node) {
  const op::Slice given(node);
  const std::optional<Ints> axes = given.axes();
  const std::optional<Ints> steps = given.steps();
  if (!axes || !steps || steps->size() != axes->size() || contains(*steps, 0)) return {};
  for (const Value* bounds : {given.starts(), given.ends()}) {
    if (bounds->rank() != 1) return {};
    e.requireEqual(e(bounds).sizes()[0], std::ssize(*axes));
  }
  Array x = e(given.x());
  for (size_t i = 0; i < axes->size(); ++i) {
    const int axis = static_cast<int>((*axes)[i]);
    const Dim size = x.sizes()[axis];
    const int64_t step = std::clamp((*steps)[i], -kFarIndex, kFarIndex);
    const int shift = step < 0 ? 1 : 0;
    Dim start = sliceBound(e, given.starts(), i, size, shift);
    Dim end = sliceBound(e, given.ends(), i, size, shift);
    if (step < 0) {
      // ONNX takes the first element for a start before it, and the largest integers for no end.
      start = maxOf(e.shortened(start), minOf(size, 1));
      const int64_t stated =
          entryOf(constantInts(given.ends()).value_or(Ints()), static_cast<int64_t>(i), 0);
      if (stated == INT32_MAX || stated == INT64_MAX) end = 0;
    }
    const Dim count = e.checkedSize(e.computed({start, end}, [&](const Dims& at) {
      const Dim distance = maxOf(step > 0 ? at[1] - at[0] : at[0] - at[1], 0);
      return floorDiv(distance + std::abs(step) - 1, std::abs(step));
    }));
    x = x.sliced(axis, count.is(0) ? 0 : e.shortened(start) - shift, count, step);
  }
  return {x};
}

Arrays split(Emitter& e, const Node& node, int axis) {
  const Array x = e.trivial(e(node.operand(0)));
  Arrays parts;
  Dim start = 0;
  for (const Value* part : node.results()) {
    const Dim size = e.checkedSize(e.translate(part->shape()[axis]));
    parts.push_back(x.sliced(axis, start, size));
    start = start + size;
  }
  e.requireEqual(start, x.sizes()[axis]);
  return parts;
}

Array joined(Emitter& e, const Node& node, int axis) {
  Arrays parts;
  for (const Value* part : node.operands())
    if (const Array own = e(part); !own.sizes().at(axis).is(0)) parts.push_back(own);
  if (parts.size() <= 1) return parts.empty() ? e(node.operand(0)) : parts[0];
  Dims sizes = parts[0].sizes();
  sizes[axis] = 0;
  for (const Array& part : parts) {
    for (int other = 0; other < part.rank(); ++other) {
      const Dim& own = part.sizes()[other];
      if (other != axis) e.requireEqual(own, sizes.at(other));
      sizes[other] = other == axis ? sizes[axis] + own : own.isConstant() ? own : sizes[other];
    }
  }
  const Array whole = e.allocate(parts[0].dtype(), sizes);
  Dim start = 0;
  for (const Array& part : parts) {
    Array place = whole;
    for (int other = 0; other < part.rank(); ++other)
      place = place.sliced(other, other == axis ? start : 0, part.sizes()[other]);
    e.store(place, part);
    start = start + part.sizes()[axis];
  }
  return whole;
}

Array tiled(Emitter& e, const Node& node) {
  Array x = e.trivial(e(node.operand(0)));
  const Dims repeats = e.requireNumbers(node.operand(1));
  Dims sizes = x.sizes();
  for (int axis = x.rank(); axis-- > 0;) {
    const Dim times = e.checkedSize(repeats.at(axis));
    sizes[axis] = sizes[axis] * times;
    x = x.repeated(axis, times);
  }
  return e.reshape(x, sizes);
}

Arrays padded(Emitter& e, const Node& node) {
  const op::Pad given(node);
  if (given.axisList() || given.mode() != op::PadMode::Constant) return {};
  const Array x = e(given.x());
  const Dims pads = e.requireNumbers(given.pads());
  if (pads.size() != 2 * x.sizes().size()) return {};
  const bool hasValue = given.value() && !given.value()->shape().elementCount().is(0);
  return {e.pad(x, {pads.begin(), pads.begin() + x.rank()}, {pads.begin() + x.rank(), pads.end()},
                hasValue ? e.reshape(e(given.value()), {}) : scalarOf(x.dtype(), 0))};
}

Array sizesAsTensor(Emitter& e, const Node& node) {
  const Dims sizes = e(node.operand(0)).sizes();
  const IndexRange axes = op::ShapeOf(node).axes();
  if (axes.count == 1) return Array::number(sizes[axes.start]).repeated(0, 1);
  const Array result = e.allocate(DType::I64, {axes.count});
  for (int64_t i = 0; i < axes.count; ++i)
    e.store(result.picked(0, i), Array::number(sizes[axes.start + i]));
  return result;
}

Dim lengthOfRange(Emitter& e, const Node& node) {
  if (const Dim known = e.translate(node.result()->shape()[0]); known.isKnown()) return known;
  const op::Range given(node);
  const std::optional<double> start = constantScalar(given.start());
  const std::optional<double> limit = constantScalar(given.limit());
  const std::optional<double> step = constantScalar(given.step());
  if (!step || *step == 0) return {};
  if (const double count = start && limit ? std::ceil((*limit - *start) / *step) : NAN;
      count < 0x1p40)
    return static_cast<int64_t>(std::max(count, 0.0));
  const Dim distance =
      e.requireNumbers(given.limit()).at(0) - e.requireNumbers(given.start()).at(0);
  return maxOf(0 - floorDiv(0 - distance, e.requireNumbers(given.step()).at(0)), 0);
}

Arrays counted(Emitter& e, const Node& node) {
  const op::Range given(node);
  const DType dtype = given.start()->dtype();
  if (dtype == DType::F16) return {};
  Array result = e.cast(Array::positions(e.checkedSize(lengthOfRange(e, node))), dtype);
  if (constantScalar(given.step()) != 1.0)
    result = e.apply(Op::Mul, {result, e.reshape(e(given.step()), {})});
  if (constantScalar(given.start()) != 0.0)
    result = e.apply(Op::Add, {result, e.reshape(e(given.start()), {})});
  return {result};
}

}  // namespace

Arrays emitMovement(Emitter& e, const Node& node) {
  if (!node.operand(0)) return {};
  if (node.is(Op::Identity)) return {e(node.operand(0))};
  const bool isSqueezed = node.is(Op::Squeeze) || node.is(Op::Unsqueeze);
  if (isSqueezed && node.operand(1) && !constantInts(node.operand(1))) return {};
  if (isReshape(node.op())) return {reshaped(e, node)};
  const std::optional<int> axis = axisOf(node);
  switch (node.op()) {
    case Op::Transpose:
      return {e(node.operand(0)).permuted(permutationOf(node))};
    case Op::Flip:
      return axis ? Arrays{e(node.operand(0)).flipped(*axis)} : Arrays();
    case Op::Concat:
      return axis ? Arrays{joined(e, node, *axis)} : Arrays();
    case Op::Split:
      return axis ? split(e, node, *axis) : Arrays();
    case Op::Slice:
      return sliced(e, node);
    case Op::Pad:
      return padded(e, node);
    case Op::Expand:
      return {e.broadcast(e(node.operand(0)), e.requireSizes(node.result()))};
    case Op::Tile:
      return {tiled(e, node)};
    case Op::Shape:
      return {sizesAsTensor(e, node)};
    case Op::ConstantOfShape:
      return {Array::filled(op::ConstantOfShape(node).value().reshaped({}),
                            e.requireSizes(node.result()))};
    case Op::Range:
      return counted(e, node);
    default:
      return {};
  }
}

}  // namespace cellfuse::c_writer
