#include <algorithm>
#include <cmath>

#include "ops/query.h"
#include "ops/views.h"
#include "targets/tflite/emit/emitter.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;
using Twin = std::pair<Op, Builtin>;

constexpr Twin kElementwise[] = {{Op::Add, ADD},
                                 {Op::And, LOGICAL_AND},
                                 {Op::Ceil, CEIL},
                                 {Op::Cos, COS},

                                 {Op::Equal, EQUAL},
                                 {Op::Exp, EXP},
                                 {Op::Floor, FLOOR},
                                 {Op::Greater, GREATER},
                                 {Op::GreaterOrEqual, GREATER_EQUAL},
                                 {Op::HardSwish, HARD_SWISH},
                                 {Op::Less, LESS},
                                 {Op::LessOrEqual, LESS_EQUAL},
                                 {Op::Log, LOG},
                                 {Op::Mul, MUL},
                                 {Op::Neg, NEG},
                                 {Op::Not, LOGICAL_NOT},
                                 {Op::Or, LOGICAL_OR},
                                 {Op::PRelu, PRELU},
                                 {Op::Round, ROUND},
                                 {Op::Sigmoid, LOGISTIC},
                                 {Op::Sign, SIGN},
                                 {Op::Sin, SIN},
                                 {Op::Sqrt, SQRT},
                                 {Op::Sub, SUB},
                                 {Op::Tanh, TANH},
                                 {Op::Where, SELECT_V2}};

constexpr Twin kReductions[] = {{Op::ReduceMax, REDUCE_MAX},
                                {Op::ReduceMean, MEAN},
                                {Op::ReduceMin, REDUCE_MIN},
                                {Op::ReduceProd, REDUCE_PROD},
                                {Op::ReduceSum, SUM}};

// Where either operand is NaN the kernels give the second, so a constant comes first.
Id extreme(Emitter& e, Builtin code, Id x, Id y) {
  return e.elementwise(code, e.slot(y).data ? Ids{y, x} : Ids{x, y});
}

Id clipped(Emitter& e, Id x, const Value* low, const Value* high) {
  const std::optional<double> least = constantScalar(low);
  const std::optional<double> most = high ? constantScalar(high) : INFINITY;
  if (isFloat(e.type(x).dtype)) {
    if (least == 0.0 && most == INFINITY) return e.elementwise(RELU, {x});
    if (least == 0.0 && most == 6.0) return e.elementwise(RELU6, {x});
    if (least == -1.0 && most == 1.0 && e.runtime() != Runtime::Micro)
      return e.elementwise(RELU_N1_TO_1, {x});
  }
  if (low) x = extreme(e, MAXIMUM, x, e.reshape(e(low), {}));
  return high ? extreme(e, MINIMUM, x, e.reshape(e(high), {})) : x;
}

Id magnitude(Emitter& e, Id x) {
  if (e.isNonNegative(x)) return x;
  if (e.type(x).dtype != DType::I64) return e.elementwise(ABS, {x});
  return e.elementwise(MAXIMUM, {x, e.elementwise(NEG, {x})});
}

// DIV has no kernel for i64. A quotient in float32 is right in its first 20 bits, so dividing what
// is left over three more times makes it exact.
Id wideQuotient(Emitter& e, Id x, Id divisor) {
  constexpr int kRounds = 4;
  const Id zero = e.scalar(DType::I64, 0);
  const Id excess = e.elementwise(FLOOR_MOD, {magnitude(e, x), magnitude(e, divisor)});
  const Id isNegative = e.elementwise(LESS, {x, zero}, DType::Bool);
  Id rest = e.elementwise(
      SUB, {x, e.elementwise(SELECT_V2, {isNegative, e.elementwise(NEG, {excess}), excess})});
  Id quotient = zero;
  for (int round = 0; round < kRounds; ++round) {
    Id estimate = e.elementwise(DIV, {e.cast(rest, DType::F32), e.cast(divisor, DType::F32)});
    // Rounding up at first could overflow.
    estimate = round == 0 ? e.elementwise(MUL, {estimate, e.scalar(DType::F32, 1 - 0x1p-21)})
                          : e.elementwise(ROUND, {estimate});
    const Id part = e.cast(estimate, DType::I64);
    quotient = e.elementwise(ADD, {quotient, part});
    rest = e.elementwise(SUB, {rest, e.elementwise(MUL, {part, divisor})});
  }
  return quotient;
}

Ids power(Emitter& e, const Node& node) {
  const Id x = e(node.operand(0));
  const Value* exponent = node.operand(1);
  if (constantScalar(exponent) == 2.0 && exponent->rank() <= node.operand(0)->rank())
    return {e.elementwise(MUL, {x, x})};
  if (!isFloat(e.type(x).dtype) && isFloat(exponent->dtype())) return {};
  const DType dtype = e.type(x).dtype;
  const Id y = e.cast(e(exponent), dtype);
  if (isFloat(dtype) || e.isNonNegative(y)) return {e.elementwise(POW, {x, y})};
  // The kernel fails on a negative power of an integer, which is 0 unless the integer is 1 or -1.
  const Id zero = e.scalar(dtype, 0);
  const Id isFraction = e.elementwise(
      LOGICAL_AND, {e.elementwise(LESS, {y, zero}, DType::Bool),
                    e.elementwise(GREATER, {magnitude(e, x), e.scalar(dtype, 1)}, DType::Bool)});
  return {e.elementwise(SELECT_V2, {isFraction, zero, e.elementwise(POW, {x, magnitude(e, y)})})};
}

Ids reduction(Emitter& e, const Node& node, Builtin code) {
  const Value* x = node.operand(0);
  const std::optional<Ints> axes = op::Reduce(node).axes();
  if (axes && axes->empty()) return {e(x)};
  const Id list = axes ? e.ints(*axes) : e.narrow(e(node.operand(1)));
  return {e.add(code, {e(x), list}, node.result()->type(),
                {{"keep_dims", op::Reduce(node).keepsAxes()}})};
}

Ids extremePosition(Emitter& e, const Node& node) {
  const std::optional<int> axis = axisOf(node);
  if (!axis || op::ArgExtreme(node).takesLast()) return {};
  Dims sizes = node.operand(0)->shape().dims();
  sizes.erase(sizes.begin() + *axis);
  const Id found = e.add(node.is(Op::ArgMax) ? ARG_MAX : ARG_MIN,
                         {e(node.operand(0)), e.scalar(DType::I32, *axis)}, {DType::I64, sizes});
  return {e.reshape(found, node.result()->shape().dims())};
}

Ids topK(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  if (axisOf(node) != x->rank() - 1 || !op::TopK(node).takesLargest()) return {};
  const Shape& shape = node.result()->shape();
  const Ids found = e.addMany(TOPK_V2, {e(x), e.reshape(e.narrow(e(node.operand(1))), {})},
                              {{x->dtype(), shape}, {DType::I32, shape}});
  e.markNonNegative(found[1]);
  return {found[0], e.cast(found[1], DType::I64)};
}

}  // namespace

Ids emitArithmetic(Emitter& e, const Node& node) {
  if (!node.operand(0)) return {};
  const Attributes& attrs = node.attrs();
  const Type& type = node.result()->type();
  const auto operands = [&] {
    Ids ids;
    for (const Value* operand : node.operands()) ids.push_back(e(operand));
    return ids;
  };
  if (const Twin* twin = std::ranges::find(kElementwise, node.op(), &Twin::first);
      twin != std::end(kElementwise))
    return {e.elementwise(twin->second, operands(), type.dtype)};
  if (const Twin* twin = std::ranges::find(kReductions, node.op(), &Twin::first);
      twin != std::end(kReductions))
    return reduction(e, node, twin->second);

  Id x = e(node.operand(0));
  switch (node.op()) {
    case Op::Abs:
      return {magnitude(e, x)};
    case Op::Div: {
      const Id divisor = e(node.operand(1));
      const bool isWide = type.dtype == DType::I64 && !(e.fitsInt32(x) && e.fitsInt32(divisor));
      return {isWide ? wideQuotient(e, x, divisor) : e.elementwise(DIV, {x, divisor})};
    }
    case Op::Cast:
      return {type.dtype == DType::I32 && !node.operand(0)->constant() ? e.narrow(x)
                                                                       : e.cast(x, type.dtype)};
    case Op::Max:
    case Op::Min:
      for (int i = 1; i < node.operandCount(); ++i)
        x = extreme(e, node.is(Op::Max) ? MAXIMUM : MINIMUM, x, e(node.operand(i)));
      return {x};
    case Op::Relu:
      return {isFloat(type.dtype) ? e.elementwise(RELU, {x})
                                  : e.elementwise(MAXIMUM, {x, e.scalar(type.dtype, 0)})};
    case Op::Clip:
      return {clipped(e, x, op::Clip(node).low(), op::Clip(node).high())};
    case Op::Elu:
      return op::Activation(node).alpha() == 1 ? Ids{e.elementwise(ELU, {x})} : Ids();
    case Op::LeakyRelu:
      return {e.add(LEAKY_RELU, {x}, type, {{"alpha", op::Activation(node).alpha()}})};
    case Op::Gelu:
      return {e.add(GELU, {x}, type, {{"approximate", op::Activation(node).usesTanh()}})};
    case Op::Atan: {
      const Id ones = e.add(FILL, {e.shapeOf(x), e.scalar(type.dtype, 1)}, type);
      return {e.elementwise(ATAN2, {x, ones})};
    }
    case Op::Mod:
      return !op::Mod(node).hasSignOfDividend() ? Ids{e.elementwise(FLOOR_MOD, operands())} : Ids();
    case Op::Pow:
      return power(e, node);
    case Op::Softmax:
    case Op::LogSoftmax:
      if (axisOf(node) != type.shape.rank() - 1) return {};
      return {e.add(node.is(Op::Softmax) ? SOFTMAX : LOG_SOFTMAX, {x}, type)};
    case Op::CumSum:
      return {e.add(CUMSUM, {x, e.reshape(e.narrow(e(node.operand(1))), {})}, type, attrs)};
    case Op::ArgMax:
    case Op::ArgMin:
      return extremePosition(e, node);
    case Op::TopK:
      return topK(e, node);

    case Op::RandomNormalLike:
    case Op::RandomUniformLike:
      if (const op::Random given(node);
          given.mean() != 0 || given.scale() != 1 || given.low() != 0 || given.high() != 1)
        return {};
      return {e.cast(e.add(node.is(Op::RandomNormalLike) ? RANDOM_STANDARD_NORMAL : RANDOM_UNIFORM,
                           {e.shapeOf(x)}, {DType::F32, type.shape}),
                     type.dtype)};
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
