#include "ops/elementwise.h"

#include <numbers>

#include "ops/definition.h"

namespace cellfuse::ops {
namespace {

// Floats are computed as doubles and rounded once; integers exactly, wrapping on overflow.

std::optional<Types> broadcasting(const Node& node) {
  Type type{node.operand(node.is(Op::Where) ? 1 : 0)->dtype(), node.operand(0)->shape()};
  for (const Value* operand : node.operands())
    if (operand && !node.is(Op::Clip) && !node.is(Op::PRelu))
      type.shape = broadcastShapes(type.shape, operand->shape());
  if (node.is(Op::Cast)) type.dtype = op::Cast(node).to();
  return Types{type};
}

std::optional<Types> broadcastingToBools(const Node& node) {
  return Types{{DType::Bool, broadcasting(node).value_or(Types(1))[0].shape}};
}

Definition elementwise(std::function<Tensors(const Call&)> kernel, uint32_t traits = 0,
                       bool givesBools = false) {
  return {kElementwise | traits,
          givesBools ? broadcastingToBools : broadcasting,
          alignedAxes,
          {AxisNaming::Kind::None},
          std::move(kernel)};
}

struct Parameters {
  double alpha, beta, gamma, limit, bias;
  bool usesTanh;
};

Tensors applyToEach(const Call& call, DType dtype, const std::function<double(double)>& function) {
  const Tensor& x = numeric(call.operand(0));
  Doubles numbers = x.toDoubles();
  for (double& element : numbers) {
    requireSupport(isFloat(x.dtype()) || std::abs(element) < 0x1p53, "an integer is too large");
    element = function(element);
  }
  return {call.make(dtype, x.dims(), numbers)};
}

Definition function(double (*f)(double), uint32_t traits = 0) {
  return elementwise([=](const Call& call) { return applyToEach(call, call[0].dtype(), f); },
                     traits);
}

Definition activation(double (*f)(double, const Parameters&)) {
  return elementwise(
      [=](const Call& call) {
        const op::Activation given(call);
        const Parameters p{given.alpha(),           given.beta(),
                           given.gamma(),           op::Shrink(call).limit(),
                           op::Shrink(call).bias(), given.usesTanh()};
        return applyToEach(call, call[0].dtype(), [&](double x) { return f(x, p); });
      },
      kActivation);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu(double x, const Parameters& p) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / 2 *
         (1 + (p.usesTanh ? std::tanh(kSlope * (x + 0.044715 * x * x * x))
                          : std::erf(x / std::numbers::sqrt2)));
}

/// A function of two numbers. One of the two forms may be missing.
struct Arithmetic {
  double (*onFloats)(double, double) = nullptr;
  int64_t (*onIntegers)(int64_t, int64_t) = nullptr;
  bool givesBools = false;
};

Tensor combine(const Call& call, const Arithmetic& f, const Tensor& first, const Tensor& second) {
  require(first.dtype() == second.dtype() || call.op() == Op::Pow, "the element types differ");
  const bool onFloats = isFloat(first.dtype()) || call.op() == Op::Pow;
  requireSupport(onFloats ? !!f.onFloats : !!f.onIntegers, "the element type has no kernel");
  call.requireAgreement(isFloat(first.dtype()) || !onFloats, "runtimes round such powers apart");
  const Ints dims = broadcastDims(first.dims(), second.dims());
  const DType dtype = f.givesBools ? DType::Bool : first.dtype();
  const Tensor a = broadcastTo(call, first, dims);
  const Tensor b = broadcastTo(call, second, dims);
  if (onFloats) {
    Doubles numbers = a.toDoubles();
    std::ranges::transform(numbers, b.toDoubles(), numbers.begin(), f.onFloats);
    return call.make(dtype, dims, numbers);
  }
  Tensor result = call.allocate(dtype, dims);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t left = a.intAt(i);
    const int64_t right = b.intAt(i);
    requireSupport(a.dtype() != DType::U64 || (left | right) >= 0, "an integer is too large");
    result.setInt(i, f.onIntegers(left, right));
  }
  return result;
}

Tensor combineAll(const Call& call, const Arithmetic& f) {
  Tensor result = numeric(call.operand(0));
  for (int i = 1; i < call.operandCount(); ++i)
    result = combine(call, f, result, numeric(call.operand(i)));
  return result;
}

Definition binary(Arithmetic f, uint32_t traits = 0) {
  return elementwise([=](const Call& call) { return Tensors{combineAll(call, f)}; }, traits,
                     f.givesBools);
}

template <class Function>
constexpr Arithmetic kWrapping{
    [](double a, double b) { return Function()(a, b); },
    [](int64_t a, int64_t b) {
      return static_cast<int64_t>(Function()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
    }};

template <class Function>
constexpr Arithmetic kComparison{[](double a, double b) { return Function()(a, b) ? 1.0 : 0.0; },
                                 [](int64_t a, int64_t b) -> int64_t { return Function()(a, b); },
                                 true};

template <class Function>
constexpr Arithmetic kBitwise{nullptr, [](int64_t a, int64_t b) { return Function()(a, b); }};

int64_t quotient(int64_t a, int64_t b) {
  require(b != 0 && (b != -1 || a != INT64_MIN), "it cannot divide");
  return a / b;
}

template <class T>
T withSignOfDivisor(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

constexpr Arithmetic kDivision{[](double a, double b) { return a / b; }, quotient};
constexpr Arithmetic kLarger{[](double a, double b) { return std::isnan(b) ? b : std::max(a, b); },
                             [](int64_t a, int64_t b) { return std::max(a, b); }};
constexpr Arithmetic kSmaller{[](double a, double b) { return std::isnan(b) ? b : std::min(a, b); },
                              [](int64_t a, int64_t b) { return std::min(a, b); }};

Tensors modulo(const Call& call) {
  if (op::Mod(call).hasSignOfDividend())
    return {combineAll(call, {[](double a, double b) { return std::fmod(a, b); },
                              [](int64_t a, int64_t b) { return a - quotient(a, b) * b; }})};
  call.requireAgreement(!isFloat(call[0].dtype()), "only new runtimes take floats");
  return {combineAll(
      call, {[](double a, double b) { return withSignOfDivisor(std::fmod(a, b), b); },
             [](int64_t a, int64_t b) { return withSignOfDivisor(a - quotient(a, b) * b, b); }})};
}

Tensors bitShift(const Call& call) {
  const Ints distances = integers(call.operand(1));
  const auto fits = [&](int64_t bits) { return bits >= 0 && bits < bitsOf(call[0].dtype()); };
  call.requireAgreement(std::ranges::all_of(distances, fits), "it shifts too far");
  // Any other distance leaves only the sign's extension.
  const auto left = [](int64_t a, int64_t b) { return b < 0 || b > 63 ? 0 : a << b; };
  const auto right = [](int64_t a, int64_t b) { return a >> (b < 0 || b > 63 ? 63 : b); };
  return {combineAll(call, {nullptr, op::BitShift(call).goesLeft() ? +left : +right})};
}

Tensors bitwiseNot(const Call& call) {
  const Tensor& x = numeric(call.operand(0));
  return {combine(call, kBitwise<std::bit_xor<>>, x, Tensor::fromInts(x.dtype(), {}, {-1}))};
}

Tensors mean(const Call& call) {
  const Tensor sum = combineAll(call, kWrapping<std::plus<>>);
  return {combine(call, kDivision, sum, Tensor::scalar(sum.dtype(), call.operandCount()))};
}

Tensors clip(const Call& call) {
  Tensor result = numeric(call.operand(0));
  const auto bound = [&](const Tensor* limit, const Arithmetic& f, double none) {
    // A missing bound is the largest finite number, but not in every runtime.
    call.requireAgreement(limit || std::ranges::count(result.toDoubles(), none) == 0,
                          "it lacks a bound");
    if (!limit) return;
    requireSupport(!std::isnan(number(limit)), "a bound is no number");
    result = combine(call, f, result, limit->reshaped({}));
  };
  bound(op::Clip(call).low(), kLarger, -HUGE_VAL);
  bound(op::Clip(call).high(), kSmaller, HUGE_VAL);
  return {result};
}

Tensors where(const Call& call) {
  require(call[1].dtype() == call[2].dtype(), "the element types differ");
  const Ints dims = broadcastDims(call[0].dims(), broadcastDims(call[1].dims(), call[2].dims()));
  const Tensor condition = broadcastTo(call, numeric(call.operand(0)), dims);
  const Tensor yes = broadcastTo(call, call[1], dims);
  const Tensor no = broadcastTo(call, call[2], dims);
  Tensor result = call.allocate(yes.dtype(), dims);
  for (int64_t i = 0; i < result.size(); ++i)
    copyElements(result, i, condition.intAt(i) != 0 ? yes : no, i);
  return {result};
}

Tensors cast(const Call& call) {
  const DType dtype = call.op() == Op::Cast ? op::Cast(call).to() : call[1].dtype();
  requireSupport(isNumeric(dtype), "the element type has no kernel");
  const Tensor& x = numeric(call.operand(0));
  if (isFloat(x.dtype()) && isInteger(dtype))
    for (int64_t i = 0; i < x.size(); ++i) requireInRange(call, dtype, std::trunc(x.doubleAt(i)));
  return {x.cast(dtype)};
}

Tensors isInfinite(const Call& call) {
  const double high = op::IsInf(call).detectsPositive() ? HUGE_VAL : NAN;
  const double low = op::IsInf(call).detectsNegative() ? -HUGE_VAL : NAN;
  return applyToEach(call, DType::Bool, [&](double x) { return x == high || x == low; });
}

Tensors isNotANumber(const Call& call) {
  return applyToEach(call, DType::Bool, [](double x) { return std::isnan(x); });
}

}  // namespace

void defineElementwise(Definitions& table) {
  using enum Op;
  using P = const Parameters&;
  // clang-format off
  table.add({Abs}, function([](double x) { return std::abs(x); }));
  table.add({Acos}, function([](double x) { return std::acos(x); }));
  table.add({Acosh}, function([](double x) { return std::acosh(x); }));
  table.add({Asin}, function([](double x) { return std::asin(x); }));
  table.add({Asinh}, function([](double x) { return std::asinh(x); }));
  table.add({Atan}, function([](double x) { return std::atan(x); }));
  table.add({Atanh}, function([](double x) { return std::atanh(x); }));
  table.add({Ceil}, function([](double x) { return std::ceil(x); }));
  table.add({Cos}, function([](double x) { return std::cos(x); }));
  table.add({Cosh}, function([](double x) { return std::cosh(x); }));
  table.add({Expm1}, function([](double x) { return std::expm1(x); }));
  table.add({Floor}, function([](double x) { return std::floor(x); }));
  table.add({Log}, function([](double x) { return std::log(x); }));
  table.add({Log1p}, function([](double x) { return std::log1p(x); }));
  table.add({Neg}, function([](double x) { return -x; }));
  table.add({Not}, function([](double x) { return x == 0 ? 1.0 : 0.0; }));
  table.add({Reciprocal}, function([](double x) { return 1 / x; }));
  table.add({Round}, function([](double x) { return std::nearbyint(x); }));
  table.add({Sign}, function([](double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }));
  table.add({Sinh}, function([](double x) { return std::sinh(x); }));
  table.add({Sqrt}, function([](double x) { return std::sqrt(x); }));
  table.add({Tan}, function([](double x) { return std::tan(x); }));
  table.add({Erf}, function([](double x) { return std::erf(x); }));
  table.add({Exp}, function([](double x) { return std::exp(x); }));
  table.add({Sin}, function([](double x) { return std::sin(x); }));

  table.add({Sigmoid}, function(sigmoid, kActivation));
  table.add({Softplus}, function(softplus, kActivation));
  table.add({Softsign}, function([](double x) { return x / (1 + std::abs(x)); }, kActivation));
  table.add({Tanh}, function([](double x) { return std::tanh(x); }, kActivation));
  table.add({Relu}, function([](double x) { return std::max(x, 0.0); }, kActivation));
  table.add({Mish}, function([](double x) { return x * std::tanh(softplus(x)); }, kActivation));
  table.add({Gelu}, activation(gelu));
  table.add({Swish}, activation([](double x, P p) { return x * sigmoid(p.alpha * x); }));
  table.add({LeakyRelu}, activation([](double x, P p) { return x < 0 ? p.alpha * x : x; }));
  table.add({ThresholdedRelu}, activation([](double x, P p) { return x > p.alpha ? x : 0; }));
  // clang-format on
  table.add({Elu}, activation([](double x, P p) { return x < 0 ? p.alpha * std::expm1(x) : x; }));
  table.add({Celu}, activation([](double x, P p) {
              return x < 0 ? p.alpha * std::expm1(x / p.alpha) : x;
            }));
  table.add({Selu}, activation([](double x, P p) {
              return p.gamma * (x < 0 ? p.alpha * std::expm1(x) : x);
            }));
  table.add({HardSigmoid},
            activation([](double x, P p) { return std::clamp(p.alpha * x + p.beta, 0.0, 1.0); }));
  table.add({HardSwish},
            activation([](double x, P) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }));
  table.add({Shrink}, activation([](double x, P p) {
              return x < -p.limit ? x + p.bias : x > p.limit ? x - p.bias : 0;
            }));
  table.add({PRelu}, binary({[](double a, double b) { return a < 0 ? a * b : a; }}, kActivation));

  table.add({Add, Sum}, binary(kWrapping<std::plus<>>, kCommutative));
  table.add({Sub}, binary(kWrapping<std::minus<>>));
  table.add({Mul}, binary(kWrapping<std::multiplies<>>, kCommutative));
  table.add({Div}, binary(kDivision));
  table.add({Pow}, binary({[](double a, double b) { return std::pow(a, b); }}));
  table.add({Max}, binary(kLarger, kCommutative));
  table.add({Min}, binary(kSmaller, kCommutative));
  table.add({Mean}, elementwise(mean, kCommutative));
  table.add({Mod}, elementwise(modulo));
  table.add({Equal}, binary(kComparison<std::equal_to<>>, kCommutative));
  table.add({Greater}, binary(kComparison<std::greater<>>));
  table.add({GreaterOrEqual}, binary(kComparison<std::greater_equal<>>));
  table.add({Less}, binary(kComparison<std::less<>>));
  table.add({LessOrEqual}, binary(kComparison<std::less_equal<>>));
  table.add({And, BitwiseAnd}, binary(kBitwise<std::bit_and<>>, kCommutative));
  table.add({Or, BitwiseOr}, binary(kBitwise<std::bit_or<>>, kCommutative));
  table.add({Xor, BitwiseXor}, binary(kBitwise<std::bit_xor<>>, kCommutative));
  table.add({BitwiseNot}, elementwise(bitwiseNot));
  table.add({BitShift}, elementwise(bitShift));
  table.add({IsInf}, elementwise(isInfinite, 0, /*givesBools=*/true));
  table.add({IsNaN}, elementwise(isNotANumber, 0, /*givesBools=*/true));
  table.add({Clip}, elementwise(clip));
  table.add({Where}, elementwise(where));
  table.add({Cast}, elementwise(cast));
  table.add({CastLike},
            {.axes = [](const AxisQuery& query) { return allBut(query, Ints()); }, .kernel = cast});
}

}  // namespace cellfuse::ops
