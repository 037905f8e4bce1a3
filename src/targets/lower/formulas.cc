#include "targets/lower/expansions.h"

#include <algorithm>
#include <numbers>

#include <ranges>
#include "rewrite/term.h"

namespace cellfuse::lowering {
namespace {

Term belowZero(const Term& x, const Term& negative) { return where(x < 0, negative, x); }
Term hyperbolicCosine(const Term& x) { return (x.apply(Op::Exp) + (-x).apply(Op::Exp)) * 0.5; }

Term gelu(const Term& x, bool usesTanh) {
  using std::numbers::sqrt2;
  const Term curve =
      usesTanh ? ((x + x * x * x * 0.044715) * (sqrt2 * std::numbers::inv_sqrtpi)).apply(Op::Tanh)
               : (x * (1 / sqrt2)).apply(Op::Erf);
  return x * 0.5 * (curve + 1);
}

Value* normalizeLayer(const Term& x, const Node& node) {
  const op::Normalization given(node);
  const std::optional<int> axis = axisOf(node);
  if (!axis || std::ranges::any_of(node.results() | std::views::drop(1), &Value::isUsed))
    return nullptr;
  const Ints axes = countingFrom(*axis - x->rank(), x->rank() - *axis);
  Term wide = x->dtype() == DType::F64 ? x : x.cast(DType::F32);
  if (!node.is(Op::RMSNormalization)) wide = wide - wide.reduce(Op::ReduceMean, axes);
  const Term deviation =
      ((wide * wide).reduce(Op::ReduceMean, axes) + given.epsilon()).apply(Op::Sqrt);
  const Term scaled = (wide / deviation).cast(given.scale()->dtype()) * given.scale();
  return given.bias() ? scaled + given.bias() : scaled;
}

Value* gemm(Builder& b, const Node& node) {
  const op::Gemm given(node);
  if (given.a()->rank() != 2 ||
      (!isFloat(given.a()->dtype()) && (given.alpha() != 1 || given.beta() != 1)))
    return nullptr;
  const auto factor = [&](Value* matrix, bool isTransposed) {
    return Term(b, isTransposed ? b.transpose(matrix, {1, 0}) : matrix);
  };
  const Term left = factor(given.a(), given.transposesA());
  const Term product =
      left.apply(Op::MatMul, factor(given.b(), given.transposesB()) * given.alpha());
  return given.c() && given.beta() != 0 ? product + Term(b, given.c()) * given.beta() : product;
}

Value* ofFloats(const Term& x, const Node& node) {
  const op::Activation given(node);
  switch (node.op()) {
    case Op::Celu:
      return belowZero(x, ((x / given.alpha()).apply(Op::Exp) - 1) * given.alpha());
    case Op::Cosh:
      return hyperbolicCosine(x);
    case Op::Elu:
    case Op::Selu:
      return belowZero(x, (x.apply(Op::Exp) - 1) * given.alpha()) *
             (node.is(Op::Selu) ? given.gamma() : 1);
    case Op::Gelu:
      return gelu(x, given.usesTanh());
    case Op::GlobalAveragePool:
    case Op::GlobalMaxPool:
      if (x->rank() < 3) return x->rank() == 2 ? static_cast<Value*>(x) : nullptr;
      return x.reduce(node.is(Op::GlobalMaxPool) ? Op::ReduceMax : Op::ReduceMean,
                      countingFrom(2, x->rank() - 2));
    case Op::HardSigmoid:
      return (x * given.alpha() + given.beta()).clip(0, 1);
    case Op::HardSwish:
      return x * x.apply(Op::HardSigmoid, {{"alpha", 1.0F / 6}, {"beta", 0.5F}});
    case Op::LayerNormalization:
    case Op::RMSNormalization:
      return normalizeLayer(x, node);
    case Op::LeakyRelu:
      return belowZero(x, x * given.alpha());
    case Op::Mean:
      return x.with(x.builder().add(Op::Sum, node.operands())) / node.operandCount();
    case Op::Mish:
      return x * x.apply(Op::Softplus).apply(Op::Tanh);
    case Op::Sinh:
      return x.apply(Op::Tanh) * hyperbolicCosine(x);
    case Op::Softplus:
      return belowZero(x, x.number(0)) + ((-x.apply(Op::Abs)).apply(Op::Exp) + 1).apply(Op::Log);
    case Op::Softsign:
      return x / (x.apply(Op::Abs) + 1);
    case Op::Swish:
      return x * (x * given.alpha()).apply(Op::Sigmoid);
    case Op::Tan:
      return x.apply(Op::Sin) / x.apply(Op::Cos);
    case Op::ThresholdedRelu:
      return where(x > given.alpha(), x, x.number(0));
    default:
      return nullptr;
  }
}

}  // namespace

Value* formulaFor(Builder& b, const Node& node) {
  if (!node.operand(0) || !isNumeric(node.operand(0)->dtype())) return nullptr;
  const Term x(b, node.operand(0));
  if (node.is(Op::PRelu)) return belowZero(x, x * node.operand(1));
  if (node.is(Op::NonZero)) return x.cast(DType::Bool).apply(Op::NonZero);
  if (node.is(Op::Gemm)) return gemm(b, node);
  return isFloat(x->dtype()) ? ofFloats(x, node) : nullptr;
}

}  // namespace cellfuse::lowering
