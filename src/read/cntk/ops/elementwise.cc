#include "ops/query.h"
#include "read/cntk/ops/lowering.h"
#include "rewrite/term.h"

namespace cellfuse::cntk {
namespace {

using Formula = Value* (*)(Call&, const Values&);

template <Formula formula>
Flows elementwise(Call& call) {
  const Values operands = aligned(call.b, call.operands);
  return {resultOf(call.operands, formula(call, operands))};
}

Flows lowerIdentity(Call& call) { return {call[0]}; }

template <Op op>
Value* plain(Call& call, const Values& x) {
  return call.b.add(op, x);
}

template <Op op>
Value* comparison(Call& call, const Values& x) {
  return call.b.cast(call.b.add(op, x), x[0]->dtype());
}

Value* notEqual(Call& call, const Values& x) {
  return call.b.cast(call.b.add(Op::Not, {call.b.add(Op::Equal, x)}), x[0]->dtype());
}

// CNTK keeps Log, Sqrt, Reciprocal and Pow finite outside their domains. The guard is left out
// where the operand plainly needs none.

/// A number that no element is below, and 0 or more.
std::optional<double> lowerBoundOf(const Value* x, int depth = 4) {
  if (const std::optional<double> each = splatOf(x)) return *each >= 0 ? each : std::nullopt;
  const Node* node = x->producer();
  if (!node || depth == 0) return std::nullopt;
  if (node->is(Op::Abs) || node->is(Op::Exp) || node->is(Op::Relu) || node->is(Op::Sqrt) ||
      (node->is(Op::Mul) && node->operand(0) == node->operand(1)))
    return 0;
  if (node->is(Op::ReduceMean) || node->is(Op::ReduceSum))
    return lowerBoundOf(node->operand(0), depth - 1);
  if (!node->is(Op::Add)) return std::nullopt;
  const std::optional<double> left = lowerBoundOf(node->operand(0), depth - 1);
  const std::optional<double> right = lowerBoundOf(node->operand(1), depth - 1);
  return left && right ? std::optional(*left + *right) : std::nullopt;
}

Value* clippedLog(Call& call, const Values& x) {
  constexpr double kSmallest = 1e-37;
  constexpr double kLogOfSmallest = -85.1;
  Builder& b = call.b;
  if (lowerBoundOf(x[0]) > kSmallest) return b.add(Op::Log, x);
  Value* isTiny = x[0]->dtype() == DType::F16 ? b.add(Op::LessOrEqual, {x[0], call.number(0)})
                                              : b.add(Op::Less, {x[0], call.number(kSmallest)});
  return b.add(Op::Where, {isTiny, call.number(kLogOfSmallest), b.add(Op::Log, x)});
}

Value* clippedSqrt(Call& call, const Values& x) {
  return call.b.add(Op::Sqrt, {lowerBoundOf(x[0]) ? x[0] : call.b.add(Op::Relu, x)});
}

Value* reciprocalOrZero(Call& call, const Values& x) {
  const Term y(call.b, x[0]);
  if (lowerBoundOf(y) > 0.0) return y.apply(Op::Reciprocal);
  const Term isPole = isZero(y);
  return where(isPole, y.number(0), y.apply(Op::Reciprocal));
}

Value* powerOrZero(Call& call, const Values& x) {
  Builder& b = call.b;
  Value* power = b.add(Op::Pow, x);
  if (splatOf(x[1]) >= 0.0) return power;
  Value* zero = call.number(0);
  Value* isPole = b.add(Op::And, {b.add(Op::Equal, {x[0], zero}), b.add(Op::Less, {x[1], zero})});
  return b.add(Op::Where, {isPole, zero, power});
}

// log(exp(a) + exp(b)). CNTK spells softplus with it.
Value* logPlus(Call& call, const Values& x) {
  Builder& b = call.b;
  for (const int i : {0, 1})
    if (constantScalar(x[i]) == 0.0 && x[i]->rank() <= x[1 - i]->rank() &&
        x[i]->dtype() != DType::F64)
      return b.add(Op::Softplus, {x[1 - i]});
  const Term larger(b, b.add(Op::Max, x));
  const Term ratio = (Term(b, b.add(Op::Min, x)) - larger).apply(Op::Exp);
  return larger + (ratio + 1).apply(Op::Log);
}

Value* clip(Call& call, const Values& x) {
  const std::optional<double> low = constantScalar(x[1]);
  const std::optional<double> high = constantScalar(x[2]);
  if (low && high && *low <= *high && std::max(x[1]->rank(), x[2]->rank()) <= x[0]->rank())
    return call.b.add(Op::Clip, {x[0], call.number(*low), call.number(*high)});
  Value* isLow = call.b.add(Op::Less, {x[0], x[1]});
  return call.b.add(Op::Where, {isLow, x[1], call.b.add(Op::Min, {x[0], x[2]})});
}

Value* select(Call& call, const Values& x) {
  const Node* cast = x[0]->producer(Op::Cast);
  Value* condition = cast && cast->operand(0)->dtype() == DType::Bool
                         ? cast->operand(0)
                         : call.b.cast(x[0], DType::Bool);
  return call.b.add(Op::Where, {condition, x[1], x[2]});
}

Value* straightThrough(Call& call, const Values& x) {
  return where(Term(call.b, x[0]) > 0, call.number(1), call.number(-1));
}

Flows lowerCast(Call& call) {
  const int64_t code = call.integer("newDataType");
  const DType dtype = dtypeOfCode(code);
  if (dtype == DType::Unknown) call.unsupported("the data type {} is not a real one", code);
  return {call[0].with(call.b.cast(call[0].value, dtype))};
}

Flows lowerConstantOp(Call& call) {
  const double fill = call.real("fillValue");
  Value* x = call[0].value;
  return {call[0].with(call.b.fill(call.b.shapeOf(x), x->dtype(), fill))};
}

// The operands are x, scale, bias, running mean, running variance and, since CNTK 2.0, a count.
Flows lowerBatchNormalization(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const double epsilon = call.real("epsilon");
  // The statistics are for each channel, which is the slowest axis, or for each element.
  Values sizes = sizesOf(b, x.value, x.dynamicRank, x.value->rank());
  Dims dims = x.staticDims();
  for (size_t i = 1; call.flag("spatial") && i < sizes.size(); ++i) {
    sizes[i] = b.intScalar(1);
    dims[i] = 1;
  }
  Values parts;
  for (size_t i = 1; i <= 4; ++i) {
    Value* part = call[i].value;
    if (call[i].dynamicRank != kNoBatch ||
        !part->shape().elementCount().sameAs(Shape(dims).elementCount()))
      call.malformed("statistics of shape {} do not fit {}", part->shape().str(),
                     x.value->shape().str());
    parts.push_back(regroup(b, part, 0, part->rank(), sizes));
  }
  const Term factor = Term(b, parts[0]) / Term(b, parts[3]).apply(Op::Add, epsilon).apply(Op::Sqrt);
  return {x.with((Term(b, x.value) - parts[2]) * factor + parts[1])};
}

constexpr Lowering kElementwiseLowerings[] = {
    {Primitive::Abs, 1, 1, elementwise<plain<Op::Abs>>},
    {Primitive::Acos, 1, 1, elementwise<plain<Op::Acos>>},
    {Primitive::Asin, 1, 1, elementwise<plain<Op::Asin>>},
    {Primitive::Asinh, 1, 1, elementwise<plain<Op::Asinh>>},
    {Primitive::Atan, 1, 1, elementwise<plain<Op::Atan>>},
    {Primitive::Atanh, 1, 1, elementwise<plain<Op::Atanh>>},
    {Primitive::BatchNormalization, 5, 6, lowerBatchNormalization},
    {Primitive::Cast, 1, 1, lowerCast},
    {Primitive::Clip, 3, 3, elementwise<clip>},
    {Primitive::ConstantOp, 1, 1, lowerConstantOp},
    {Primitive::Cos, 1, 1, elementwise<plain<Op::Cos>>},
    {Primitive::Cosh, 1, 1, elementwise<plain<Op::Cosh>>},
    {Primitive::Dropout, 1, 1, lowerIdentity},
    {Primitive::ELU, 1, 1, elementwise<plain<Op::Elu>>},
    {Primitive::ElementTimes, 2, 2, elementwise<plain<Op::Mul>>},
    {Primitive::Equal, 2, 2, elementwise<comparison<Op::Equal>>},
    {Primitive::Exp, 1, 1, elementwise<plain<Op::Exp>>},
    {Primitive::Floor, 1, 1, elementwise<plain<Op::Floor>>},
    {Primitive::Greater, 2, 2, elementwise<comparison<Op::Greater>>},
    {Primitive::GreaterEqual, 2, 2, elementwise<comparison<Op::GreaterOrEqual>>},
    {Primitive::Less, 2, 2, elementwise<comparison<Op::Less>>},
    {Primitive::LessEqual, 2, 2, elementwise<comparison<Op::LessOrEqual>>},
    {Primitive::Log, 1, 1, elementwise<clippedLog>},
    {Primitive::LogPlus, 2, 2, elementwise<logPlus>},
    {Primitive::Minus, 2, 2, elementwise<plain<Op::Sub>>},
    {Primitive::Negate, 1, 1, elementwise<plain<Op::Neg>>},
    {Primitive::NoOp, 1, 1, lowerIdentity},
    {Primitive::NotEqual, 2, 2, elementwise<notEqual>},
    {Primitive::Pass, 1, 1, lowerIdentity},
    {Primitive::Plus, 2, 2, elementwise<plain<Op::Add>>},
    {Primitive::Pow, 2, 2, elementwise<powerOrZero>},
    {Primitive::ReLU, 1, 1, elementwise<plain<Op::Relu>>},
    {Primitive::Reciprocal, 1, 1, elementwise<reciprocalOrZero>},
    {Primitive::Select, 3, 3, elementwise<select>},
    {Primitive::Sigmoid, 1, 1, elementwise<plain<Op::Sigmoid>>},
    {Primitive::Sin, 1, 1, elementwise<plain<Op::Sin>>},
    {Primitive::Sinh, 1, 1, elementwise<plain<Op::Sinh>>},
    {Primitive::Sqrt, 1, 1, elementwise<clippedSqrt>},
    {Primitive::StableSigmoid, 1, 1, elementwise<plain<Op::Sigmoid>>},
    {Primitive::StopGradient, 1, 1, lowerIdentity},
    {Primitive::StraightThrough, 1, 1, elementwise<straightThrough>},
    {Primitive::Tan, 1, 1, elementwise<plain<Op::Tan>>},
    {Primitive::Tanh, 1, 1, elementwise<plain<Op::Tanh>>},
};

}  // namespace

Lowerings elementwiseLowerings() { return kElementwiseLowerings; }

}  // namespace cellfuse::cntk
