#include <algorithm>
#include <cmath>

#include "ir/indexing.h"
#include "ir/query.h"
#include "write/tflite/emit/emitter.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;
using Twin = std::pair<Op, Builtin>;

constexpr Twin kElementwise[] = {{Op::Abs, ABS},
                                 {Op::Add, ADD},
                                 {Op::And, LOGICAL_AND},
                                 {Op::Ceil, CEIL},
                                 {Op::Cos, COS},
                                 {Op::Div, DIV},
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

Id clipped(Emitter& e, Id x, const Value* low, const Value* high) {
  const std::optional<double> least = constantScalar(low);
  const std::optional<double> most = high ? constantScalar(high) : INFINITY;
  if (isFloat(e.type(x).dtype)) {
    if (least == 0.0 && most == INFINITY) return e.elementwise(RELU, {x});
    if (least == 0.0 && most == 6.0) return e.elementwise(RELU6, {x});
    if (least == -1.0 && most == 1.0 && e.runtime() != Runtime::Micro)
      return e.elementwise(RELU_N1_TO_1, {x});
  }
  if (low) x = e.elementwise(MAXIMUM, {x, e.reshape(e(low), {})});
  return high ? e.elementwise(MINIMUM, {x, e.reshape(e(high), {})}) : x;
}

Ids power(Emitter& e, const Node& node) {
  const Id x = e(node.operand(0));
  const Value* exponent = node.operand(1);
  if (constantScalar(exponent) == 2.0 && exponent->rank() <= node.operand(0)->rank())
    return {e.elementwise(MUL, {x, x})};
  if (!isFloat(e.type(x).dtype) && isFloat(exponent->dtype())) return {};
  return {e.elementwise(POW, {x, e.cast(e(exponent), e.type(x).dtype)})};
}

Ids reduction(Emitter& e, const Node& node, Builtin code) {
  const Value* x = node.operand(0);
  std::optional<Ints> axes = node.operand(1) ? constantAxes(node.operand(1), x->rank()) : Ints();
  if (axes && axes->empty()) {
    if (node.attrs().getInt("noop_with_empty_axes") != 0 || x->rank() == 0) return {e(x)};
    axes = countingFrom(0, x->rank());
  }
  const Id list = axes ? e.ints(*axes) : e.narrow(e(node.operand(1)));
  return {e.add(code, {e(x), list}, node.result()->type(),
                {{"keep_dims", node.attrs().getInt("keepdims", 1)}})};
}

Ids extremePosition(Emitter& e, const Node& node) {
  const std::optional<int> axis = axisOf(node);
  if (!axis || node.attrs().getInt("select_last_index") != 0) return {};
  Dims sizes = node.operand(0)->shape().dims();
  sizes.erase(sizes.begin() + *axis);
  const Id found = e.add(node.is(Op::ArgMax) ? ARG_MAX : ARG_MIN,
                         {e(node.operand(0)), e.scalar(DType::I32, *axis)}, {DType::I64, sizes});
  return {e.reshape(found, node.result()->shape().dims())};
}

Ids topK(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  if (axisOf(node, -1) != x->rank() - 1 || node.attrs().getInt("largest", 1) == 0) return {};
  const Shape& shape = node.result()->shape();
  const Ids found = e.addMany(TOPK_V2, {e(x), e.reshape(e.narrow(e(node.operand(1))), {})},
                              {{x->dtype(), shape}, {DType::I32, shape}});
  e.markNonNegative(found[1]);
  return {found[0], e.cast(found[1], DType::I64)};
}

// In plain arithmetic, so that no tensor has to carry the scale.
Ids requantized(Emitter& e, const Node& node) {
  const std::optional<double> scale = constantScalar(node.operand(1));
  const std::optional<double> zero = node.operand(2) ? constantScalar(node.operand(2)) : 0.0;
  const DType dtype = node.result()->dtype();
  if (!scale || !zero) return {};
  const auto number = [&](double value) { return e.scalar(DType::F32, value); };
  Id x = e.cast(e(node.operand(0)), DType::F32);
  if (node.is(Op::DequantizeLinear))
    return {e.cast(e.elementwise(MUL, {e.elementwise(SUB, {x, number(*zero)}), number(*scale)}),
                   dtype)};
  const double span = std::exp2(bitsOf(dtype));
  const double least = dtype == DType::U8 || dtype == DType::U16 ? 0 : -span / 2;
  x = e.elementwise(ROUND, {e.elementwise(DIV, {x, number(*scale)})});
  x = e.elementwise(MAXIMUM, {e.elementwise(ADD, {x, number(*zero)}), number(least)});
  return {e.cast(e.elementwise(MINIMUM, {x, number(least + span - 1)}), dtype)};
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
    case Op::Cast:
      return {type.dtype == DType::I32 && !node.operand(0)->constant() ? e.narrow(x)
                                                                       : e.cast(x, type.dtype)};
    case Op::Max:
    case Op::Min:
      for (int i = 1; i < node.operandCount(); ++i)
        x = e.elementwise(node.is(Op::Max) ? MAXIMUM : MINIMUM, {x, e(node.operand(i))});
      return {x};
    case Op::Relu:
      return {isFloat(type.dtype) ? e.elementwise(RELU, {x})
                                  : e.elementwise(MAXIMUM, {x, e.scalar(type.dtype, 0)})};
    case Op::Clip:
      return {clipped(e, x, node.operand(1), node.operand(2))};
    case Op::Elu:
      return attrs.getFloat("alpha", 1) == 1 ? Ids{e.elementwise(ELU, {x})} : Ids();
    case Op::LeakyRelu:
      return {e.add(LEAKY_RELU, {x}, type, {{"alpha", attrs.getFloat("alpha", 0.01F)}})};
    case Op::Gelu:
      return {e.add(GELU, {x}, type,
                    {{"approximate", attrs.getString("approximate") == "tanh" ? 1 : 0}})};
    case Op::Atan: {
      const Id ones = e.add(FILL, {e.shapeOf(x), e.scalar(type.dtype, 1)}, type);
      return {e.elementwise(ATAN2, {x, ones})};
    }
    case Op::Mod:
      return attrs.getInt("fmod") == 0 ? Ids{e.elementwise(FLOOR_MOD, operands())} : Ids();
    case Op::Pow:
      return power(e, node);
    case Op::Softmax:
    case Op::LogSoftmax:
      if (axisOf(node, -1) != type.shape.rank() - 1) return {};
      return {e.add(node.is(Op::Softmax) ? SOFTMAX : LOG_SOFTMAX, {x}, type)};
    case Op::CumSum:
      return {e.add(CUMSUM, {x, e.reshape(e.narrow(e(node.operand(1))), {})}, type, attrs)};
    case Op::ArgMax:
    case Op::ArgMin:
      return extremePosition(e, node);
    case Op::TopK:
      return topK(e, node);
    case Op::QuantizeLinear:
    case Op::DequantizeLinear:
      return requantized(e, node);
    case Op::RandomNormalLike:
    case Op::RandomUniformLike:
      if (attrs.getFloat("mean") != 0 || attrs.getFloat("scale", 1) != 1 ||
          attrs.getFloat("low") != 0 || attrs.getFloat("high", 1) != 1)
        return {};
      return {e.cast(e.add(node.is(Op::RandomNormalLike) ? RANDOM_STANDARD_NORMAL : RANDOM_UNIFORM,
                           {e.shapeOf(x)}, {DType::F32, type.shape}),
                     type.dtype)};
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
