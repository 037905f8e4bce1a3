#include "targets/tflite/micro/bounds.h"

#include <cmath>

#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse::tflite_writer {
namespace {

using BoundsOf = std::function<Bounds(const Value*)>;

double elementCountOf(const Value* value) {
  const Dim count = value->shape().elementCount();
  return count.isConstant() ? static_cast<double>(count.value()) : 1;
}

// For a function that is monotonic in each argument.
template <class Function>
Bounds atCorners(const Bounds& x, const Bounds& y, Function function) {
  const auto [low, high] = std::minmax({function(x.low, y.low), function(x.low, y.high),
                                        function(x.high, y.low), function(x.high, y.high)});
  return {low, high};
}

Bounds largerOf(const Bounds& x, const Bounds& y) {
  return {std::max(x.low, y.low), std::max(x.high, y.high)};
}

Bounds smallerOf(const Bounds& x, const Bounds& y) {
  return {std::min(x.low, y.low), std::min(x.high, y.high)};
}

Bounds sumOf(const Bounds& term, double count) {
  return Bounds{term.low * count, term.high * count} | Bounds{};
}

Bounds quotientOf(const Bounds& x, const Bounds& y) {
  if (y.low <= 0 && y.high >= 0) return Bounds::within(x.magnitude());
  return atCorners(x, y, [](double a, double b) { return std::trunc(a / b); });
}

Bounds unwrappedBoundsAfter(const Node& node, const BoundsOf& boundsOf, const Bounds& unknown) {
  const auto operand = [&](int index, const Bounds& absent = {}) {
    const Value* value = node.operand(index);
    return !value ? absent : isFloat(value->dtype()) ? unknown : boundsOf(value);
  };
  const Bounds any = Bounds::of(DType::I64);
  // clang-format off
  switch (node.op()) {
    case Op::Add: return atCorners(operand(0), operand(1), std::plus());
    case Op::Sub: return atCorners(operand(0), operand(1), std::minus());
    case Op::Mul: return atCorners(operand(0), operand(1), std::multiplies());
    case Op::Neg: return atCorners({}, operand(0), std::minus());
    case Op::Div: return quotientOf(operand(0), operand(1));
    case Op::Mod: return operand(1) | Bounds{};
    case Op::Abs: return {0, operand(0).magnitude()};
    case Op::Sign: return {-1, 1};
    case Op::Max: case Op::Relu: return largerOf(operand(0), operand(1));
    case Op::Min: return smallerOf(operand(0), operand(1));
    case Op::Clip:
      return smallerOf(largerOf(operand(0), operand(1, {any.low, any.low})),
                       operand(2, {any.high, any.high}));
    case Op::Pow:
      return Bounds::within(std::pow(std::max(operand(0).magnitude(), 1.0),
                                     constantScalar(node.operand(1)).value_or(operand(1).high)));
    case Op::ReduceProd: return Bounds::within(std::pow(operand(0).magnitude(), termCountOf(node)));
    // A mean is a sum first.
    case Op::CumSum: case Op::ReduceMean: case Op::ReduceSum:
      return sumOf(operand(0), termCountOf(node));
    case Op::ArgMax: case Op::ArgMin: return {0, elementCountOf(node.operand(0))};
    case Op::Where: return operand(1) | operand(2);
    case Op::Pad: return operand(0) | operand(2);
    case Op::Range: return operand(0) | operand(1);
    case Op::ConstantOfShape: return Bounds::of(op::ConstantOfShape(node).value());
    case Op::ScatterND:
      if (op::Scatter(node).combine() != op::Combine::Add) return operand(0) | operand(2);
      return atCorners(operand(0), sumOf(operand(2), elementCountOf(node.operand(1))), std::plus());
    case Op::Concat: {
      Bounds all = operand(0);
      for (int i = 1; i < node.operandCount(); ++i) all = all | operand(i);
      return all;
    }
    case Op::Cast: case Op::ChannelsLast: case Op::Expand: case Op::Flip: case Op::Gather:
    case Op::GatherND: case Op::ReduceMax: case Op::ReduceMin: case Op::ReverseSequence:
    case Op::Slice: case Op::Split: case Op::Tile: case Op::Transpose: return operand(0);
    default: return isReshape(node.op()) ? operand(0) : unknown;
  }
  // clang-format on
}

// Each operand has a share of the producers that may be looked at.
Bounds boundsAmong(const Value* value, int producers) {
  if (value->constant()) return Bounds::of(*value->constant());
  const Bounds any = Bounds::of(value->dtype() == DType::I64 ? DType::I32 : value->dtype());
  const Node* node = value->producer();
  if (!node || !node->regions().empty() || producers < 1 || value->dtype() == DType::Bool)
    return any;
  const int share = (producers - 1) / std::max(node->operandCount(), 1);
  const Bounds found =
      boundsAfter(*node, [&](const Value* operand) { return boundsAmong(operand, share); }, any);
  return found.fits(DType::I32) ? found : any;
}

}  // namespace

Bounds Bounds::of(const Tensor& tensor) {
  if (tensor.size() == 0) return {};
  const auto [low, high] = std::ranges::minmax(tensor.toDoubles());
  return {low, high};
}

Bounds Bounds::of(DType dtype) {
  using enum DType;
  if (dtype == Bool) return {0, 1};
  const double count = std::ldexp(1, bitsOf(dtype));
  const bool isUnsigned = dtype == U8 || dtype == U16 || dtype == U32 || dtype == U64;
  return isUnsigned ? Bounds{0, count - 1} : Bounds{-count / 2, count / 2 - 1};
}

Bounds boundsAfter(const Node& node, const BoundsOf& boundsOf, const Bounds& unknown) {
  const Bounds bounds = unwrappedBoundsAfter(node, boundsOf, unknown);
  const DType dtype = node.result()->dtype();
  return bounds.fits(dtype) ? bounds : Bounds::of(dtype);
}

Bounds nearbyBoundsOf(const Value* value) {
  constexpr int kMostProducers = 128;
  return boundsAmong(value, kMostProducers);
}

double termCountOf(const Node& node) {
  if (!isReduction(node.op()) && !node.is(Op::CumSum)) return 1;
  const Value* x = node.operand(0);
  const std::optional<Ints> axes =
      node.is(Op::CumSum) ? op::Cumulative(node).axes() : op::Reduce(node).axes();
  if (!axes || !x->shape().constant()) return elementCountOf(x);
  double count = 1;
  for (const int64_t axis : *axes) count *= static_cast<double>(x->shape()[axis].value());
  return count;
}

}  // namespace cellfuse::tflite_writer
