// Element-wise operators and reductions.

#include <algorithm>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"
#include "targets/c/print/expressions.h"

namespace cellfuse::c_writer {
namespace {

Array compared(Emitter& e, Op op, const Array& a, const Array& b) {
  return e.apply(op, {a, b}, DType::Bool);
}

// With the sign of the divisor.
Array modulo(Emitter& e, const Array& x, const Array& y) {
  const Array zero = scalarOf(x.dtype(), 0);
  const Array rest = isFloat(x.dtype())
                         ? e.apply(Op::Mod, {x, y})
                         : e.apply(Op::Sub, {x, e.apply(Op::Mul, {e.apply(Op::Div, {x, y}), y})});
  const Array isOpposite =
      e.apply(Op::Where, {compared(e, Op::Less, y, zero), compared(e, Op::Greater, rest, zero),
                          compared(e, Op::Less, rest, zero)});
  return e.apply(Op::Where, {isOpposite, e.apply(Op::Add, {rest, y}), rest});
}

Array power(Emitter& e, const Node& node) {
  const Array x = e(node.operand(0));
  const Value* exponent = node.operand(1);
  if (constantScalar(exponent) == 2.0 && exponent->rank() <= x.rank())
    return e.apply(Op::Mul, {x, x});
  const DType dtype = isFloat(x.dtype()) || !isFloat(exponent->dtype()) ? x.dtype() : DType::F64;
  return e.cast(e.apply(Op::Pow, {e.cast(x, dtype), e.cast(e(exponent), dtype)}), x.dtype());
}

Arrays elementwise(Emitter& e, const Node& node) {
  Array x = e(node.operand(0));
  const DType dtype = node.result()->dtype();
  if (node.is(Op::Cast)) return {e.cast(x, dtype)};
  if (x.dtype() == DType::F16) return {};
  switch (node.op()) {
    case Op::Add:
      if (const Value* sum = biasedProductOf(node)) return {e(sum)};
      break;
    case Op::BitShift:
      return {e.apply(Op::BitShift, {scalarOf(DType::Bool, op::BitShift(node).goesLeft() ? 1 : 0),
                                     x, e(node.operand(1))})};
    case Op::Relu:
      return {e.apply(Op::Max, {x, scalarOf(dtype, 0)})};
    case Op::Clip:
      if (const Value* low = op::Clip(node).low()) x = e.apply(Op::Max, {x, e.reshape(e(low), {})});
      if (const Value* high = op::Clip(node).high())
        x = e.apply(Op::Min, {x, e.reshape(e(high), {})});
      return {x};
    case Op::Mod:
      if (op::Mod(node).hasSignOfDividend()) return {};
      return {modulo(e, x, e(node.operand(1)))};
    case Op::Pow:
      return {power(e, node)};
    case Op::Elu:
      if (op::Activation(node).alpha() != 1) return {};
      break;
    default:
      break;
  }
  if (!hasExpression(node.op(), x.dtype())) return {};
  Arrays operands;
  for (const Value* operand : node.operands()) operands.push_back(e(operand));
  return {e.apply(node.op(), operands, dtype)};
}

Arrays reduction(Emitter& e, const Node& node, Op combine) {
  const Array x = e(node.operand(0));
  std::optional<Ints> axes = op::Reduce(node).axes();
  if (!axes || x.dtype() == DType::F16) return {};
  if (axes->empty()) return {x};
  std::ranges::sort(*axes);
  Ints order;
  Dim count = 1;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (!contains(*axes, axis)) order.push_back(axis);
  for (const int64_t axis : *axes) count = count * x.sizes()[order.emplace_back(axis)];
  Array result = e.reduce(combine, x.permuted(order), static_cast<int>(axes->size()));
  if (node.is(Op::ReduceMean))
    result = e.apply(Op::Div, {result, e.cast(Array::number(count), x.dtype())});
  for (const int64_t axis : op::Reduce(node).keepsAxes() ? *axes : Ints())
    result = result.repeated(static_cast<int>(axis), 1);
  return {result};
}

Arrays cumulated(Emitter& e, const Node& node) {
  const op::Cumulative given(node);
  const Ints axes = given.axes().value_or(Ints());
  Array x = e(given.x());
  if (axes.size() != 1 || x.dtype() == DType::F16) return {};
  const int axis = static_cast<int>(axes[0]);
  const bool multiplies = node.is(Op::CumProd);
  const Dim size = x.sizes()[axis];
  if (given.isReversed()) x = x.flipped(axis);
  Dims front(x.rank(), 0);
  front[axis] = 1;
  const Array all = e.pad(x, front, Dims(x.rank(), 0), scalarOf(x.dtype(), multiplies ? 1 : 0));
  const Array before = all.sliced(axis, 0, size);
  const Array after = all.sliced(axis, 1, size);
  e.store(after, e.apply(multiplies ? Op::Mul : Op::Add, {before, after}), Nest::Order::Serial);
  const Array& result = given.isExclusive() ? before : after;
  return {given.isReversed() ? result.flipped(axis) : result};
}

// The places of the `count` largest elements along the last axis.
Array largestPlaces(Emitter& e, const Array& x, const Dim& count) {
  const Array rows = e.dense(isFloat(x.dtype()) ? x : e.cast(x, DType::I64));
  Dims sizes = x.sizes();
  const Dim size = std::exchange(sizes.back(), 1);
  const Dim rowCount = Shape(sizes).elementCount();
  e.requireAtMost(count, size);
  sizes.back() = count;
  const Array places = e.allocate(DType::I64, sizes);
  e.call(x.dtype() == DType::F32   ? "cf_top_floats"
         : x.dtype() == DType::F64 ? "cf_top_doubles"
                                   : "cf_top_integers",
         {e.text(rowCount), e.text(size), e.text(count), e.address(rows), e.address(places)},
         {rows}, {places});
  return places;
}

Arrays searched(Emitter& e, const Node& node) {
  Array x = e(node.operand(0));
  const std::optional<int> axis = axisOf(node);
  const int last = x.rank() - 1;
  if (!axis || x.dtype() == DType::F16 || x.dtype() == DType::U64) return {};
  if (node.is(Op::TopK)) {
    if (*axis != last || !op::TopK(node).takesLargest()) return {};
    x = e.stored(x);
    const Dim count = e.checkedSize(e.requireNumbers(op::TopK(node).count()).at(0));
    const Array places = largestPlaces(e, x, count);
    const Array rows = x.sliced(last, 0, count, 0);
    Instruction load = rows.result();
    load.scales = {x.stride(last)};
    const Array index = Array::combine(
        {.kind = Instruction::Kind::Index, .dtype = DType::I64, .scales = {x.sizes()[last]}},
        {places});
    return {Array::combine(load, {index}), places};
  }
  if (op::ArgExtreme(node).takesLast()) return {};
  // For integers, -1 - x cannot overflow.
  if (node.is(Op::ArgMin))
    x = isFloat(x.dtype()) ? e.apply(Op::Neg, {x})
                           : e.apply(Op::Sub, {Array::number(-1), e.cast(x, DType::I64)});
  const Array places = largestPlaces(e, x.withAxisMoved(*axis, last), 1).picked(last, 0);
  return {op::ArgExtreme(node).keepsAxis() ? places.repeated(*axis, 1) : places};
}

Arrays drawn(Emitter& e, const Node& node) {
  const op::Random given(node);
  if (given.mean() != 0 || given.scale() != 1 || given.low() != 0 || given.high() != 1) return {};
  const Array numbers = e.allocate(DType::F32, e(given.like()).sizes());
  e.call(node.is(Op::RandomNormalLike) ? "cf_draw_normal" : "cf_draw_uniform",
         {e.text(numbers.count()), e.address(numbers), "&m->random"}, {}, {numbers});
  return {e.cast(numbers, node.result()->dtype())};
}

}  // namespace

Arrays emitArithmetic(Emitter& e, const Node& node) {
  if (!node.operand(0)) return {};
  if (isElementwise(node.op())) return elementwise(e, node);
  // clang-format off
  switch (node.op()) {
    case Op::ReduceMean: case Op::ReduceSum: return reduction(e, node, Op::Add);
    case Op::ReduceProd: return reduction(e, node, Op::Mul);
    case Op::ReduceMax: return reduction(e, node, Op::Max);
    case Op::ReduceMin: return reduction(e, node, Op::Min);
    case Op::CumProd: case Op::CumSum: return cumulated(e, node);
    case Op::ArgMax: case Op::ArgMin: case Op::TopK: return searched(e, node);
    case Op::RandomNormalLike: case Op::RandomUniformLike: return drawn(e, node);
    default: return {};
  }
  // clang-format on
}

}  // namespace cellfuse::c_writer
