// Operators that move elements, or make them from sizes. Most only change addresses.

#include <algorithm>
#include <cmath>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// `Where(size == 0, other, size)` spells what a 0 means to Reshape. Beside a -1, that choice would
// keep the sizes from cancelling, and the memory would grow with their powers. So an empty tensor
// fails instead, as it mostly does in the source.
Dim statedSize(Emitter& e, const Value* shape, size_t axis) {
  const Element stated{shape, axis};
  const Element choice = stated.origin();
  const Node* where = choice.value->producer(Op::Where);
  if (where && where->operand(0)->producer(Op::Equal) && choice.operand(0).value &&
      shape->contents() && std::ranges::count(*shape->contents(), Dim(-1)) == 1) {
    const Element test = choice.operand(0);
    const Dim size = e.numberOf(choice.operand(2));
    if (size.sameAs(e.numberOf(test.operand(0))) && e.numberOf(test.operand(1)).is(0) &&
        provenAtMost(0, size) && !size.isConstant() && !e.sizes().dynamicOriginOf(size)) {
      e.requireAtMost(1, size);
      return size;
    }
  }
  return e.numberOf(stated);
}

Array reshaped(Emitter& e, const Node& node) {
  const Array x = e(node.operand(0));
  Dims sizes;
  for (const Dim& size : node.result()->shape().dims()) sizes.push_back(e.translate(size));
  const bool isStated = node.is(Op::Reshape) && op::Reshape(node).allowsZero();
  for (size_t axis = 0; axis < sizes.size() && isStated; ++axis) {
    if (sizes[axis].isKnown()) continue;
    if (const Dim stated = statedSize(e, node.operand(1), axis); !stated.is(-1))
      sizes[axis] = stated;
  }
  // One size follows from the others.
  if (const auto open = std::ranges::find(sizes, false, &Dim::isKnown); open != sizes.end()) {
    *open = 1;
    *open = floorDiv(x.count(), Shape(sizes).elementCount());
  }
  for (Dim& size : sizes) size = e.checkedSize(size);
  return e.reshape(x, sizes);
}

Dim isNegative(const Dims& number) { return isLess(number[0], 0); }

// The bounds of a Slice along one axis, as positions from 0 to its size. A backward one counts the
// positions up to and including its own.
class SlicedAxis {
 public:
  enum class Side : uint8_t { Start, End };

  SlicedAxis(Emitter& e, Dim size, bool isBackward)
      : e_(e), size_(std::move(size)), shift_(isBackward ? 1 : 0) {}

  Dim positionOf(const Element& bound, Side side) {
    const Dim known = fromSizes(bound, side);
    return known.isKnown() ? e_.keptShort(known, size_) : fromData(bound, side);
  }

  /// The position, unless the bound is out of range.
  Dim likelyPositionOf(const Element& bound, const Dim& position) {
    if (!e_.sizes().dynamicOriginOf(position)) return position;
    const Dim number = e_.likelyNumberOf(bound);
    return isFarBound(number) ? position : (provenAtMost(number, -1) ? size_ : 0) + number + shift_;
  }

 private:
  // Backwards, ONNX takes the largest integers for no end.
  bool mayMeanNoEnd(Side side) const { return side == Side::End && shift_ == 1; }

  Dim fromSizes(const Element& bound, Side side) {
    // No formula can hold a far bound, so it becomes a position before the choice is made.
    if (const Element choice = bound.origin();
        choice.value && choice.value->producer(Op::Where) &&
        (isFarBound(choice.operand(1).contents()) || isFarBound(choice.operand(2).contents()))) {
      const Dim flag = e_.numberOf(choice.operand(0));
      const Dim first = fromSizes(choice.operand(1), side);
      const Dim position = e_.chosen(flag, first, fromSizes(choice.operand(2), side));
      if (!position.isKnown() || e_.sizes().dynamicOriginOf(position)) return {};
      return minOf(e_.namedSize(position), size_);
    }
    const Dim number = e_.numberOf(bound);
    if (!number.isKnown()) return {};
    if (mayMeanNoEnd(side) && (number.is(INT32_MAX) || number.is(INT64_MAX))) return 0;
    if (isFarBound(number)) return provenAtMost(0, number) ? size_ : 0;
    const Dim isFromEnd = provenAtMost(0, number)    ? Dim(0)
                          : provenAtMost(number, -1) ? Dim(1)
                                                     : e_.computed({number}, isNegative);
    return e_.computed({number, isFromEnd, size_}, [&](const Dims& x) {
      return minOf(maxOf(x[0] + x[1] * x[2] + shift_, 0), x[2]);
    });
  }

  Dim fromData(const Element& element, Side side) {
    const Array given =
        e_.cast(e_(element.value).picked(0, static_cast<int64_t>(element.index)), DType::I64);
    const auto holds = [&](Op op, int64_t number) {
      return e_.apply(op, {given, Array::number(number)}, DType::Bool);
    };
    const Array size = Array::number(size_);
    const Array fromFront = e_.apply(
        Op::Where,
        {holds(Op::Less, 0), e_.apply(Op::Add, {given, size}), e_.apply(Op::Min, {given, size})});
    Array position = e_.apply(Op::Add, {fromFront, Array::number(shift_)});
    if (mayMeanNoEnd(side)) {
      const Array isLargest =
          e_.apply(Op::Or, {holds(Op::Equal, INT32_MAX), holds(Op::Equal, INT64_MAX)});
      position = e_.apply(Op::Where, {isLargest, Array::number(0), position});
    }
    return e_.readSize(position, size_);
  }

  Emitter& e_;
  Dim size_;
  int shift_;
};

bool isMadeOfInputSizes(Emitter& e, const Element& element) {
  const Dim number = e.numberOf(element);
  return number.isKnown() && !e.sizes().dynamicOriginOf(number);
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
    const Element first{given.starts(), i};
    const Element last{given.ends(), i};
    SlicedAxis bounds(e, size, step < 0);
    Dim start = bounds.positionOf(first, SlicedAxis::Side::Start);
    const Dim end = bounds.positionOf(last, SlicedAxis::Side::End);
    const Dim likely = bounds.likelyPositionOf(last, end) - bounds.likelyPositionOf(first, start);
    // ONNX takes the first element for a start before it.
    if (step < 0) start = maxOf(e.shortened(start), minOf(size, 1));
    const auto stepsIn = [&](const Dim& distance) {
      return floorDiv(distance + std::abs(step) - 1, std::abs(step));
    };
    const Dim formula = e.checkedSize(e.computed({start, end}, [&](const Dims& at) {
      return stepsIn(maxOf(step > 0 ? at[1] - at[0] : at[0] - at[1], 0));
    }));
    const Dim count = e.keptShort(formula, size);
    if (!isMadeOfInputSizes(e, first) || !isMadeOfInputSizes(e, last))
      e.sizes().expect(count, stepsIn(step > 0 ? likely : 0 - likely));
    x = x.sliced(axis, count.is(0) ? 0 : e.shortened(start) - (step < 0 ? 1 : 0), count, step);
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
  if (start == 0.0 && step == 1.0 && isInteger(given.limit()->dtype()) &&
      !e.numbersOf(given.limit())) {
    const Dim most = e.limitOf(given.limit());
    return most.isKnown() ? e.readSize(e(given.limit()), most) : Dim();
  }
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
