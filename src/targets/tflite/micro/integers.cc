#include <algorithm>
#include <cmath>

#include "ops/query.h"
#include "targets/tflite/micro/bounds.h"
#include "targets/tflite/micro/spellings.h"

// Where Micro has a kernel only for floats, integers pass through it in pieces that are small
// enough to be exact. An int64 is known to fit int32 by now (narrowing.cc).

namespace cellfuse::tflite_writer {
namespace {

using namespace lowering;

// float32 has every integer up to this.
constexpr double kLargestExact = 1 << 24;

bool isWideInteger(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

// For an operator that is linear in x: f(x) = f(d0) + base * f(d1) + ... for the digits of x.
Value* byDigits(const Term& x, const Node& node) {
  const double base = std::floor(kLargestExact / std::max(termCountOf(node), 1.0));
  if (base < 2) return nullptr;
  const auto applied = [&](const Term& digit) {
    return appliedTo(node, digit.cast(DType::F32)).cast(x->dtype());
  };
  std::vector<Term> digits{x};
  for (double rest = nearbyBoundsOf(x).magnitude(); rest > base; rest = std::floor(rest / base)) {
    const Term higher = digits.back() / base;
    digits.back() = digits.back() + higher * -base;
    digits.push_back(higher);
  }
  Term sum = applied(digits.back());
  for (auto digit = digits.rbegin() + 1; digit != digits.rend(); ++digit)
    sum = sum * base + applied(*digit);
  return sum;
}

// The high halves decide, and the low halves where those are equal.
Value* extremeByHalves(const Term& x, const Node& node) {
  constexpr double kBase = 1 << 16;
  const bool isPosition = node.is(Op::ArgMax) || node.is(Op::ArgMin);
  const auto applied = [&](const Term& real) {
    return appliedTo(node, real).cast(node.result()->dtype());
  };
  if (nearbyBoundsOf(x).magnitude() <= kLargestExact) return applied(x.cast(DType::F32));
  const std::optional<Ints> axes =
      isPosition ? std::optional(Ints{statedAxisOf(node)}) : op::Reduce(node).axes();
  if (!axes) return nullptr;
  const bool isMax = node.is(Op::ArgMax) || node.is(Op::ReduceMax);
  const Term quotient = x / kBase;
  const Term high = quotient.cast(DType::F32);
  const Term low = (x + quotient * -kBase).cast(DType::F32);
  const Term isExtreme = equal(high, high.reduce(isMax ? Op::ReduceMax : Op::ReduceMin, *axes));
  const Term rest = applied(low.keptWhere(isExtreme, isMax ? -kBase : kBase));
  return isPosition ? rest : applied(high) * kBase + rest;
}

// Div rounds towards zero, and the result has the divisor's sign.
Term remainderOf(const Term& x, const Term& y) {
  const Term rest = x + (x / y) * (y * -1);
  const Bounds divisors = nearbyBoundsOf(y);
  if (divisors.low >= 0 && nearbyBoundsOf(x).low >= 0) return rest;
  const Term hasWrongSign = divisors.low >= 0 ? rest < 0 : rest * y.apply(Op::Sign) < 0;
  return rest + hasWrongSign.cast(x->dtype()) * y;
}

Term selectedIntegers(const Term& condition, const Node& node) {
  const DType dtype = node.result()->dtype();
  return condition.cast(dtype) * op::Where(node).ifTrue() +
         condition.apply(Op::Not).cast(dtype) * op::Where(node).ifFalse();
}

// Whether the emitter needs a kernel for it that takes floats only.
bool movesOnlyFloats(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  switch (node.op()) {
    case Op::Transpose: {
      Ints perm = permutationOf(node);
      std::erase_if(perm, [&](int64_t axis) { return shape[axis].is(1); });
      return !std::ranges::is_sorted(perm);
    }
    case Op::Gather:
      return !node.operand(1)->shape().elementCount().is(1) || shape.rank() > 4;
    case Op::Pad:
      return op::Pad(node).mode() == op::PadMode::Reflect;
    default:
      return node.is(Op::GatherND) || node.is(Op::ChannelsLast);
  }
}

}  // namespace

Values expandIntegersForMicro(Builder& b, const Node& node) {
  if (!node.operand(0) || node.resultCount() != 1) return {};
  const Term x(b, node.operand(0));
  const Term y(b, node.operand(1));
  const DType dtype = x->dtype();
  if (node.is(Op::Where))
    return isWideInteger(node.result()->dtype()) ? Values{selectedIntegers(x, node)} : Values{};
  if (node.is(Op::ReduceMin) && dtype == DType::Bool) return only(extremeByHalves(x, node));
  if (!isWideInteger(dtype)) {
    // The emitter widens these by itself wherever Micro has the operator for int32.
    const bool lacksKernel = on<Op::Abs, Op::Mod, Op::Neg, Op::ReduceMin, Op::Sub>(node.op());
    if (!lacksKernel || !isInteger(dtype) || bitsOf(dtype) >= 32) return {};
    Values operands = node.operands();
    for (Value*& operand : operands)
      if (operand && operand->dtype() == dtype) operand = b.cast(operand, DType::I32);
    return {b.cast(b.add(node.op(), operands, node.attrs()), dtype)};
  }
  // clang-format off
  switch (node.op()) {
    case Op::Abs: return {x.apply(Op::Max, x * -1)};
    case Op::Mod: return {remainderOf(x, y)};
    case Op::Neg: return {x * -1};
    case Op::Sub: return {x + y * -1};
    case Op::ArgMax: case Op::ArgMin: case Op::ReduceMax: case Op::ReduceMin:
      return only(extremeByHalves(x, node));
    case Op::CumSum: case Op::ReduceSum: return only(byDigits(x, node));
    case Op::ReduceMean:
      return {x.apply(Op::ReduceSum, y, node.attrs()) / std::max(termCountOf(node), 1.0)};
    default: return only(movesOnlyFloats(node) ? byDigits(x, node) : nullptr);
  }
  // clang-format on
}

}  // namespace cellfuse::tflite_writer
