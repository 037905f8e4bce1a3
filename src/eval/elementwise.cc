#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "eval/kernel.h"

namespace cellfuse::kernels {
namespace {

// Floats are computed as doubles and rounded once; integers exactly, wrapping on overflow.

struct Parameters {
  double alpha;
  double beta;
};

Parameters parametersOf(const Call& call) {
  const float alpha = call.op == Op::LeakyRelu ? 0.01F : call.op == Op::HardSigmoid ? 0.2F : 1;
  return {call.attrs.getFloat("alpha", alpha), call.attrs.getFloat("beta", 0.5F)};
}

double applyUnary(Op op, double x, const Parameters& p) {
  switch (op) {
      // clang-format off
    case Op::Abs: return std::abs(x);
    case Op::Ceil: return std::ceil(x);
    case Op::Cos: return std::cos(x);
    case Op::Cosh: return std::cosh(x);
    case Op::Elu: return x < 0 ? p.alpha * std::expm1(x) : x;
    case Op::Erf: return std::erf(x);
    case Op::Exp: return std::exp(x);
    case Op::Expm1: return std::expm1(x);
    case Op::Floor: return std::floor(x);
    case Op::HardSigmoid: return std::clamp(p.alpha * x + p.beta, 0.0, 1.0);
    case Op::LeakyRelu: return x < 0 ? p.alpha * x : x;
    case Op::Log: return std::log(x);
    case Op::Log1p: return std::log1p(x);
    case Op::Neg: return -x;
    case Op::Not: return x == 0 ? 1 : 0;
    case Op::Reciprocal: return 1 / x;
    case Op::Relu: return std::max(x, 0.0);
    case Op::Round: return std::nearbyint(x);
    case Op::Sigmoid: return 1 / (1 + std::exp(-x));
    case Op::Sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Op::Sin: return std::sin(x);
    case Op::Sinh: return std::sinh(x);
    case Op::Softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case Op::Softsign: return x / (1 + std::abs(x));
    case Op::Sqrt: return std::sqrt(x);
    case Op::Tanh: return std::tanh(x);
    case Op::ThresholdedRelu: return x > p.alpha ? x : 0;
    // clang-format on
    default:
      throw Unsuitable("it is no function of one number");
  }
}

Tensors unary(const Call& call) {
  const Tensor& x = call.numeric(0);
  const Parameters parameters = parametersOf(call);
  Tensor result = call.allocate(x.dtype(), x.dims());
  for (int64_t i = 0; i < x.size(); ++i) {
    require(isFloat(x.dtype()) || std::abs(x.doubleAt(i)) < 0x1p53, "an integer is too large");
    const double number = applyUnary(call.op, x.doubleAt(i), parameters);
    requireInRange(x.dtype(), number);
    result.setDouble(i, number);
  }
  return {result};
}

template <class T>
std::optional<bool> compare(Op op, T a, T b) {
  switch (op) {
      // clang-format off
    case Op::Equal: return a == b;
    case Op::Greater: return a > b;
    case Op::GreaterOrEqual: return a >= b;
    case Op::Less: return a < b;
    case Op::LessOrEqual: return a <= b;
    case Op::And: return a != 0 && b != 0;
    case Op::Or: return a != 0 || b != 0;
    case Op::Xor: return (a != 0) != (b != 0);
    default: return std::nullopt;
      // clang-format on
  }
}

double applyBinary(const Call& call, Op op, double a, double b) {
  switch (op) {
      // clang-format off
    case Op::Add: case Op::Sum: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Pow: return std::pow(a, b);
    case Op::PRelu: return a < 0 ? a * b : a;
    case Op::Max: return std::isnan(b) ? b : std::max(a, b);
    case Op::Min: return std::isnan(b) ? b : std::min(a, b);
    // clang-format on
    default:
      require(op == Op::Mod && call.attrs.getInt("fmod") != 0, "it does not take floats");
      return std::fmod(a, b);
  }
}

int64_t applyBinary(const Call& call, Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
      // clang-format off
    case Op::Add: case Op::Sum: return static_cast<int64_t>(x + y);
    case Op::Sub: return static_cast<int64_t>(x - y);
    case Op::Mul: return static_cast<int64_t>(x * y);
    case Op::Max: return std::max(a, b);
    case Op::Min: return std::min(a, b);
    // clang-format on
    default:
      break;
  }
  require(op == Op::Div || op == Op::Mod, "it does not take integers");
  require(b != 0 && (b != -1 || a != std::numeric_limits<int64_t>::min()), "it cannot divide");
  if (op == Op::Div) return a / b;
  const int64_t rest = a % b;
  return call.attrs.getInt("fmod") == 0 && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Tensor combine(const Call& call, Op op, const Tensor& first, const Tensor& second) {
  require(first.dtype() == second.dtype() || op == Op::Pow, "the element types differ");
  require(first.dtype() != DType::U64, "the element type has no kernel");
  const Ints dims = broadcastDims(first.dims(), second.dims());
  const Tensor a = broadcastTo(call, first, dims);
  const Tensor b = broadcastTo(call, second, dims);
  const bool compares = compare(op, 0, 0).has_value();
  Tensor result = call.allocate(compares ? DType::Bool : a.dtype(), dims);
  for (int64_t i = 0; i < result.size(); ++i) {
    if (compares) {
      const auto holds = isFloat(a.dtype()) ? compare(op, a.doubleAt(i), b.doubleAt(i))
                                            : compare(op, a.intAt(i), b.intAt(i));
      result.setInt(i, holds == true ? 1 : 0);
    } else if (isFloat(a.dtype())) {
      result.setDouble(i, applyBinary(call, op, a.doubleAt(i), b.doubleAt(i)));
    } else {
      result.setInt(i, applyBinary(call, op, a.intAt(i), b.intAt(i)));
    }
  }
  return result;
}

Tensors variadic(const Call& call) {
  Tensor result = call.numeric(0);
  for (int i = 1; i < call.count(); ++i) result = combine(call, call.op, result, call.numeric(i));
  return {result};
}

Tensors mean(const Call& call) {
  Tensor sum = call.numeric(0);
  for (int i = 1; i < call.count(); ++i) sum = combine(call, Op::Add, sum, call.numeric(i));
  return {combine(call, Op::Div, sum, Tensor::scalar(sum.dtype(), call.count()))};
}

Tensors clip(const Call& call) {
  Tensor result = call.numeric(0);
  for (const int bound : {1, 2}) {
    if (!call.has(bound)) {
      // A missing bound is the largest finite number, but not in every runtime.
      for (int64_t i = 0; i < result.size(); ++i)
        require(result.doubleAt(i) != (bound == 1 ? -HUGE_VAL : HUGE_VAL), "it lacks a bound");
      continue;
    }
    require(call[bound].size() == 1 && !std::isnan(call.numeric(bound).doubleAt(0)),
            "a bound is no number");
    result = combine(call, bound == 1 ? Op::Max : Op::Min, result, call[bound].reshaped({}));
  }
  return {result};
}

Tensors where(const Call& call) {
  require(call[1].dtype() == call[2].dtype(), "the element types differ");
  const Ints dims = broadcastDims(call[0].dims(), broadcastDims(call[1].dims(), call[2].dims()));
  const Tensor condition = broadcastTo(call, call.numeric(0), dims);
  const Tensor yes = broadcastTo(call, call[1], dims);
  const Tensor no = broadcastTo(call, call[2], dims);
  Tensor result = call.allocate(yes.dtype(), dims);
  const int width = bitsOf(yes.dtype()) / 8;
  for (int64_t i = 0; i < result.size(); ++i)
    std::memcpy(result.mutableBytes() + i * width,
                (condition.intAt(i) != 0 ? yes : no).bytes().data() + i * width, width);
  return {result};
}

Tensors cast(const Call& call) {
  const auto dtype = static_cast<DType>(call.attrs.getInt("to"));
  require(isNumeric(dtype), "the element type has no kernel");
  const Tensor& x = call.numeric(0);
  if (isFloat(x.dtype()) && isInteger(dtype))
    for (int64_t i = 0; i < x.size(); ++i) requireInRange(dtype, std::trunc(x.doubleAt(i)));
  return {x.cast(dtype)};
}

// Inference form: (x - mean) / sqrt(variance + epsilon) * scale + bias along axis 1.
Tensors batchNormalization(const Call& call) {
  const Tensor& x = call.numeric(0);
  require(call.attrs.getInt("training_mode") == 0 && x.rank() >= 2, "it is in training mode");
  const AroundAxis around(x.dims(), 1);
  for (int i = 1; i <= 4; ++i)
    require(call.numeric(i).size() == around.size, "a parameter has the wrong size");
  const double epsilon = call.attrs.getFloat("epsilon", 1e-5F);
  Tensor result = call.allocate(x.dtype(), x.dims());
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t channel = i / around.inner % around.size;
    const double normal = (x.doubleAt(i) - call[3].doubleAt(channel)) /
                          std::sqrt(call[4].doubleAt(channel) + epsilon);
    result.setDouble(i, normal * call[1].doubleAt(channel) + call[2].doubleAt(channel));
  }
  return {result};
}

// clang-format off
constexpr Kernel kElementwiseKernels[] = {
    {Op::Abs, unary}, {Op::Ceil, unary}, {Op::Cos, unary}, {Op::Elu, unary}, {Op::Erf, unary},
    {Op::Exp, unary}, {Op::Floor, unary}, {Op::HardSigmoid, unary}, {Op::LeakyRelu, unary},
    {Op::Log, unary}, {Op::Neg, unary}, {Op::Not, unary}, {Op::Reciprocal, unary},
    {Op::Relu, unary}, {Op::Round, unary}, {Op::Sigmoid, unary}, {Op::Sign, unary},
    {Op::Sin, unary}, {Op::Softplus, unary}, {Op::Softsign, unary}, {Op::Sqrt, unary},
    {Op::Tanh, unary}, {Op::ThresholdedRelu, unary},
    {Op::Cosh, unary}, {Op::Expm1, unary}, {Op::Log1p, unary}, {Op::Sinh, unary},
    {Op::Add, variadic}, {Op::And, variadic}, {Op::Div, variadic}, {Op::Equal, variadic},
    {Op::Greater, variadic}, {Op::GreaterOrEqual, variadic}, {Op::Less, variadic},
    {Op::LessOrEqual, variadic}, {Op::Max, variadic}, {Op::Min, variadic}, {Op::Mod, variadic},
    {Op::Mul, variadic}, {Op::Or, variadic}, {Op::Pow, variadic}, {Op::PRelu, variadic},
    {Op::Sub, variadic}, {Op::Sum, variadic}, {Op::Xor, variadic},
    {Op::Mean, mean}, {Op::Clip, clip}, {Op::Where, where}, {Op::Cast, cast},
    {Op::BatchNormalization, batchNormalization},
};
// clang-format on

}  // namespace

std::span<const Kernel> elementwiseKernels() { return kElementwiseKernels; }

}  // namespace cellfuse::kernels
