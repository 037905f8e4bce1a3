#include <bit>
#include <cmath>

#include "ir/indexing.h"
#include "ops/query.h"
#include "targets/lower/expansions.h"

// Quantised operators are computed in float32.

namespace cellfuse::lowering {
namespace {

// A scale or a zero point as floats that broadcast along `axis` of `rank` axes; 0 if it is absent.
Term parameter(Builder& b, Value* given, int axis, int rank) {
  if (!given) return {b, b.scalar(DType::F32, 0)};
  const Term real = Term(b, given).cast(DType::F32);
  if (given->rank() != 1) return real;
  return given->shape()[0].is(1) ? Term(b, b.reshape(real, {})) : along(real, axis, rank);
}

Term centred(Builder& b, Value* x, Value* zero, int axis) {
  const Term real = Term(b, x).cast(DType::F32);
  return !zero || isZeros(zero) ? real : real - parameter(b, zero, axis, x->rank());
}

Term saturated(const Term& x, DType dtype) {
  const double count = std::ldexp(1, bitsOf(dtype));
  const double low = dtype == DType::I8 || dtype == DType::I16 ? -count / 2 : 0;
  return atMost(atLeast(x, low), low + count - 1).cast(dtype);
}

Value* linear(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* scale = node.operand(1);
  Value* zero = op::Quantize(node).zeroPoint();
  const DType stored = node.is(Op::QuantizeLinear) ? node.result()->dtype() : x->dtype();
  if (!isInteger(stored) || scale->dtype() != DType::F32 || op::Quantize(node).blockSize() != 0)
    return nullptr;

  const int axis = axisOf(node).value_or(0);
  const Term step = parameter(b, scale, axis, x->rank());
  if (node.is(Op::DequantizeLinear)) return centred(b, x, zero, axis) * step;
  if (bitsOf(stored) > 16) return nullptr;

  const Term steps = (Term(b, x).cast(DType::F32) / step).apply(Op::Round);
  return saturated(steps + parameter(b, zero, axis, x->rank()), stored);
}

Values dynamicQuantize(const Term& x) {
  const Term low = atMost(x.apply(Op::ReduceMin, {{"keepdims", 0}}), 0);
  const Term range = atLeast(x.apply(Op::ReduceMax, {{"keepdims", 0}}), 0) - low;
  const Term scale = where(range > 0, range / 255, x.number(1));
  const Term zero = (-low / scale).apply(Op::Round);
  return {saturated((x / scale).apply(Op::Round) + zero, DType::U8), scale,
          saturated(zero, DType::U8)};
}

// How far an 8-bit number can be from its zero point.
constexpr int64_t kLargestStep = 255;

// A bound on the magnitudes of the weights that go into one sum, added up.
std::optional<int64_t> weightOfSum(const Term& weights, const Node& node) {
  const int rank = weights->rank();
  const Ints axes =
      node.is(Op::ConvInteger) ? countingFrom(1, rank - 1) : Ints{std::max(rank - 2, 0)};
  if (weights->constant()) {
    const Term sums = weights.apply(Op::Abs).reduce(Op::ReduceSum, axes);
    if (const std::optional<double> most = constantScalar(sums.apply(Op::ReduceMax)))
      return static_cast<int64_t>(std::max(*most, 1.0));
  }
  Dim terms = 1;
  for (const int64_t axis : axes) terms = terms * weights->shape()[axis];
  if (!terms.isConstant() && node.is(Op::MatMulInteger)) terms = node.operand(0)->shape()[-1];
  const Dim bound = maxOf(terms, 1) * kLargestStep;
  return bound.isConstant() ? std::optional(bound.value()) : std::nullopt;
}

// Sums in float32 are exact up to 2^24. Where they could be larger, x is multiplied digit by digit.
Value* integerProduct(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* w = node.operand(1);
  if (x->rank() < 1 || w->rank() < 1) return nullptr;
  const bool isConv = node.is(Op::ConvInteger);
  const Term weights =
      centred(b, w, op::IntegerProduct(node).zeroOfWeights(), isConv ? 0 : w->rank() - 1);
  const std::optional<int64_t> weight = weightOfSum(weights, node);
  const auto base =
      static_cast<double>(weight ? std::bit_floor(static_cast<uint64_t>((1 << 24) / *weight)) : 0);
  if (base < 2) return nullptr;
  const auto product = [&](const Term& digits) {
    return Term(b, b.add(isConv ? Op::Conv : Op::MatMul, {digits, weights}, node.attrs()))
        .cast(DType::I32);
  };
  std::vector<Term> lowerParts;
  Term rest = centred(b, x, op::IntegerProduct(node).zeroOfX(), x->rank() - 2);
  for (double range = kLargestStep; range > base; range /= base) {
    const Term higher = (rest / base).apply(Op::Floor);
    lowerParts.push_back(product(rest - higher * base));
    rest = higher;
  }
  Term sum = product(rest);
  for (auto part = lowerParts.rbegin(); part != lowerParts.rend(); ++part) sum = sum * base + *part;
  return sum;
}

}  // namespace

Values expandQuantized(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  if (!x || x->rank() < 0) return {};
  switch (node.op()) {
    case Op::DequantizeLinear:
    case Op::QuantizeLinear:
      return only(linear(b, node));
    case Op::DynamicQuantizeLinear:
      return dynamicQuantize({b, x});
    case Op::ConvInteger:
    case Op::MatMulInteger:
      return only(integerProduct(b, node));
    default:
      return {};
  }
}

}  // namespace cellfuse::lowering
