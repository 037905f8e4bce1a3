#include "targets/tflite/micro/spellings.h"

#include <cmath>
#include <numbers>

#include "ops/query.h"
#include "targets/lower/lower.h"
#include "targets/tflite/lower.h"

// The primitives that the TFLite Micro of March 2025 has no kernel for, in those that it has.

namespace cellfuse::tflite_writer {
namespace {

using namespace lowering;

// By squaring. The exponent is at least 1.
Term wholePower(const Term& x, int exponent) {
  if (exponent == 1) return x;
  const Term root = wholePower(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

Value* power(const Term& x, const Term& exponent) {
  constexpr double kMostFactors = 64;
  const bool isReal = x->dtype() == DType::F32;
  const auto byLogarithm = [&] {
    return (x.apply(Op::Log) * exponent.cast(DType::F32)).apply(Op::Exp);
  };
  const std::optional<double> given = constantScalar(exponent);
  if (!given || exponent->rank() > x->rank())
    return isReal && constantScalar(x) > 0.0 ? byLogarithm() : x.with(nullptr);
  const double size = std::abs(*given);
  const bool isWhole = size == std::floor(size);
  if (!isReal && (!isWhole || *given < 0)) return nullptr;
  // A negative x has no such power, and no logarithm.
  if (2 * size != std::floor(2 * size)) return byLogarithm();
  if (size == 0 || size > kMostFactors) return nullptr;
  Term result = size < 1 ? x.apply(Op::Sqrt) : wholePower(x, static_cast<int>(size));
  if (size > 1 && !isWhole) result = result * x.apply(Op::Sqrt);
  return *given < 0 ? 1 / result : result;
}

// Formula 4.4.49 of Abramowitz and Stegun (within 2e-8) up to 1, and beyond it
// atan(x) = sign(x) * pi / 2 - atan(1 / x).
Term arcTangent(const Term& x) {
  const Term size = x.apply(Op::Abs);
  const Term clipped = x.clip(-1, 1);
  const Term t = clipped / atLeast(size, 1);
  const Term square = t * t;
  Term sum = square * 0.0028662257;
  for (const double coefficient : {-0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393,
                                   -0.1420889944, 0.1999355085, -0.3333314528})
    sum = (sum + coefficient) * square;
  const Term near = (sum + 1) * t;
  return where(size > 1, clipped * (std::numbers::pi / 2) - near, near);
}

// Each round multiplies one half of an axis by the other.
Value* productOf(Term x, const Node& node) {
  Builder& b = x.builder();
  const std::optional<Ints> axes = op::Reduce(node).axes();
  if (!axes || !x->shape().constant() || x->shape().elementCount().is(0)) return nullptr;
  for (const int64_t axis : *axes) {
    for (int64_t size = x->shape()[axis].value(); size > 1; size -= size / 2) {
      const int64_t half = size / 2;
      const Term pairs = x.with(b.slice(x, axis, 0, half)) * b.slice(x, axis, half, 2 * half);
      x = size % 2 == 0 ? pairs : x.with(b.concat({pairs, b.slice(x, axis, size - 1, size)}, axis));
    }
  }
  return op::Reduce(node).keepsAxes() ? x : x.with(b.squeeze(x, *axes));
}

Value* minimumOf(const Term& x, const Node& node) {
  if (x->dtype() != DType::F32) return nullptr;
  return -(-x).apply(Op::ReduceMax, node.operand(1), node.attrs());
}

Values expandArithmeticForMicro(Builder& b, const Node& node) {
  if (!node.operand(0) || !isNumeric(node.operand(0)->dtype())) return {};
  const Term x(b, node.operand(0));
  switch (node.op()) {
    case Op::Atan:
      return x->dtype() == DType::F32 ? Values{arcTangent(x)} : Values{};
    case Op::DFT:
      return only(fourierByMatrix(b, node));
    case Op::Gelu:
      return only(formulaFor(b, node));
    case Op::Pow:
      return only(power(x, {b, node.operand(1)}));
    case Op::ReduceMin:
      return only(minimumOf(x, node));
    case Op::ReduceProd:
      return only(productOf(x, node));
    case Op::Sign:
      return {(x > 0).cast(x->dtype()) - (x < 0).cast(x->dtype())};
    default:
      return {};
  }
}

}  // namespace

void lowerForMicro(Graph& graph) {
  lowerFurther(graph, {"expand-for-micro", onAny, [](Node& root) {
                         return expandWith(root, {expandArithmeticForMicro, expandMovementForMicro,
                                                  expandIntegersForMicro});
                       }});
}

}  // namespace cellfuse::tflite_writer
