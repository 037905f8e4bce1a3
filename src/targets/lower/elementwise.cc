#include <limits>
#include <numbers>

#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

// Below this, adding 1 loses more digits than four terms of a series do.
constexpr double kNearZero = 0.03;

// coefficients[0] * x + coefficients[1] * x^2 + ...
Term series(const Term& x, const std::vector<double>& coefficients) {
  Term sum = x * coefficients.back();
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next)
    sum = (sum + *next) * x;
  return sum;
}

Term withSignOf(const Term& x, const Term& magnitude) {
  return where(x < 0, -magnitude, magnitude);
}

Term logOfOnePlus(const Term& x) {
  return where(x.apply(Op::Abs) < kNearZero, series(x, {1, -1.0 / 2, 1.0 / 3, -1.0 / 4}),
               (x + 1).apply(Op::Log));
}

Term expMinusOne(const Term& x) {
  return where(x.apply(Op::Abs) < kNearZero, series(x, {1, 1.0 / 2, 1.0 / 6, 1.0 / 24}),
               x.apply(Op::Exp) - 1);
}

// Taylor's series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun (within 1.5e-7).
Term errorFunction(const Term& x) {
  const Term size = x.apply(Op::Abs);
  const Term square = x * x;
  const Term tail = series(1 / (size * 0.3275911 + 1),
                           {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429});
  const Term far = withSignOf(x, 1 - tail * (-square).apply(Op::Exp));
  const Term near = (series(square, {-1.0 / 3, 1.0 / 10, -1.0 / 42}) + 1) * x;
  return where(size < 0.25, near * (2 * std::numbers::inv_sqrtpi), far);
}

Term inverseSinh(const Term& x) {
  const Term size = x.apply(Op::Abs);
  const Term square = x * x;
  const Term moderate = logOfOnePlus(size + square / ((square + 1).apply(Op::Sqrt) + 1));
  return withSignOf(x, where(size > 1e4, size.apply(Op::Log) + std::numbers::ln2, moderate));
}

Term exponentialLinear(const Term& x, double alpha) {
  return x.apply(Op::Relu) + atMost(x, 0).apply(Op::Elu) * alpha;
}

Value* floatFunction(const Term& x, const Node& node) {
  const double alpha = op::Activation(node).alpha();
  switch (node.op()) {
    case Op::Acos:
      return ((1 - x) / (x + 1)).apply(Op::Sqrt).apply(Op::Atan) * 2;
    case Op::Acosh:
      return logOfOnePlus(x - 1 + (x - 1).apply(Op::Sqrt) * (x + 1).apply(Op::Sqrt));
    case Op::Asin:
      return (x / ((1 - x) * (x + 1)).apply(Op::Sqrt)).apply(Op::Atan);
    case Op::Asinh:
      return inverseSinh(x);
    case Op::Atanh:
      return (logOfOnePlus(x) - logOfOnePlus(-x)) * 0.5;
    case Op::Celu:
      return x.apply(Op::Relu) + expMinusOne(atMost(x, 0) / alpha) * alpha;

    case Op::Elu:
      if (alpha == 1) return nullptr;
      return exponentialLinear(x, alpha);
    case Op::Erf:
      return errorFunction(x);
    case Op::Expm1:
      return expMinusOne(x);

    case Op::Log1p:
      return logOfOnePlus(x);

    case Op::Reciprocal:
      return 1 / x;
    case Op::Selu:
      return exponentialLinear(x, alpha) * op::Activation(node).gamma();
    case Op::Sinh:
      return (expMinusOne(x) - expMinusOne(-x)) * 0.5;
    case Op::Softplus:
      return x.apply(Op::Relu) + logOfOnePlus((-x.apply(Op::Abs)).apply(Op::Exp));
      // clang-format off
    case Op::Cosh: case Op::HardSigmoid: case Op::Mish: case Op::Softsign: case Op::Swish:
    case Op::Tan: case Op::ThresholdedRelu: return formulaFor(x.builder(), node);
    // clang-format on
    default:
      return nullptr;
  }
}

Term chain(Builder& b, Op op, const Values& operands) {
  Term result(b, operands.front());
  for (size_t i = 1; i < operands.size(); ++i) result = result.apply(op, operands[i]);
  return result;
}

Value* clip(Term x, const Node& node) {
  Value* low = op::Clip(node).low();
  Value* high = op::Clip(node).high();
  if ((!low || low->constant()) && (!high || high->constant())) return nullptr;
  if (low) x = x.apply(Op::Max, low);
  return high ? x.apply(Op::Min, high) : x;
}

Value* isInfinite(const Term& x, const Node& node) {
  const bool positive = op::IsInf(node).detectsPositive();
  const bool negative = op::IsInf(node).detectsNegative();
  const Term infinity = x.number(std::numeric_limits<double>::infinity());
  if (!positive && !negative) return infinity < x;
  return equal(!negative ? x : positive ? x.apply(Op::Abs) : -x, infinity);
}

}  // namespace

Values expandElementwise(Builder& b, const Node& node) {
  if (!node.operand(0) || !isNumeric(node.operand(0)->dtype())) return {};
  const Term x(b, node.operand(0));
  const Term y(b, node.operand(1));

  switch (node.op()) {
    case Op::Cast:
      return op::Cast(node).to() == x->dtype() ? Values{x} : Values{};
    case Op::CastLike:
      return only(isNumeric(y->dtype()) ? b.cast(x, y->dtype()) : nullptr);
    case Op::Clip:
      return only(clip(x, node));
    case Op::IsInf:
      return {isInfinite(x, node)};
    case Op::IsNaN:
      return {equal(x, x).apply(Op::Not)};
    case Op::Max:
    case Op::Min:
      return node.operandCount() == 2 ? Values{} : Values{chain(b, node.op(), node.operands())};
    case Op::Mean:
      return {chain(b, Op::Add, node.operands()) / node.operandCount()};
    case Op::Mod:
      if (!op::Mod(node).hasSignOfDividend()) return {};
      return {withSignOf(x, x.apply(Op::Abs).apply(Op::Mod, y.apply(Op::Abs)))};
    case Op::Shrink: {
      const Term real = isFloat(x->dtype()) ? x : x.cast(DType::F32);
      const double limit = op::Shrink(node).limit();
      const double bias = op::Shrink(node).bias();
      const Term rest = where(real > limit, real - bias, real.number(0));
      return {where(real < -limit, real + bias, rest).cast(x->dtype())};
    }
    case Op::Sum:
      return {chain(b, Op::Add, node.operands())};
    case Op::Xor:
      return {equal(x, y).apply(Op::Not)};
    default:
      // The approximations are only as good as float32.
      return only(x->dtype() == DType::F32 ? floatFunction(x, node) : nullptr);
  }
}

}  // namespace cellfuse::lowering
