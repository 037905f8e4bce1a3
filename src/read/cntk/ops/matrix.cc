
#include "ir/indexing.h"
#include "read/cntk/ops/lowering.h"

namespace cellfuse::cntk {
namespace {

// Rows of `table` by number. Like the product with a one-hot vector, it gives zeros out of range.
Value* lookUp(Call& call, Value* table, Value* classes) {
  Builder& b = call.b;
  Value* last = b.add(Op::Sub, {b.sizeOf(table, 0), b.intScalar(1)});
  Value* inRange = b.add(Op::Min, {b.add(Op::Max, {classes, b.intScalar(0)}), last});
  Value* isValid = b.cast(b.add(Op::Equal, {inRange, classes}), table->dtype());
  return b.add(Op::Mul, {b.add(Op::Gather, {table, inRange}, {{"axis", 0}}),
                         b.unsqueeze(isValid, {classes->rank()})});
}

// x: [kept..., summed...] times w: [summed..., made...] is [kept..., made...].
Flow product(Call& call, const Flow& x, const Flow& w) {
  Builder& b = call.b;
  const int64_t made = call.integer("outputRank");
  if (made < 0 || made > w.staticRank() || w.staticRank() - made > x.staticRank())
    call.malformed("{} and {} have too few axes", x.value->shape().str(), w.value->shape().str());
  const int summed = w.staticRank() - static_cast<int>(made);
  const int firstSummed = x.value->rank() - summed;
  const int firstMade = w.dynamicRank + summed;
  Value* left = flatten(b, x.value, firstSummed, x.value->rank());
  Value* right =
      flatten(b, flatten(b, w.value, firstMade, w.value->rank()), w.dynamicRank, firstMade);
  const Dim depth = right->shape()[-2];
  const Dim width = right->shape()[-1];
  if (depth.isConstant() && left->shape()[-1].isConstant() && !left->shape()[-1].sameAs(depth))
    call.malformed("{} cannot be multiplied by {}", x.value->shape().str(), w.value->shape().str());

  Value* y = nullptr;
  if (w.dynamicRank != kNoBatch) {
    y = b.add(Op::MatMul, {flatten(b, left, x.dynamicRank, firstSummed), right});
    if (y->rank() >= 2)
      y = regroup(b, y, y->rank() - 2, y->rank() - 1,
                  sizesOf(b, x.value, x.dynamicRank, firstSummed));
  } else if (x.classes && summed == 1 && !(call.feedsGates && provenAtMost(depth, width))) {
    y = lookUp(call, right, x.classes);
  } else {
    y = b.add(Op::MatMul, {left, right});
  }
  if (y->rank() < 1) call.malformed("its operands' dynamic axes do not fit");
  return resultOf({x, w}, regroup(b, y, y->rank() - 1, y->rank(),
                                  sizesOf(b, w.value, firstMade, w.value->rank())));
}

// The file has the operands in the reverse of Python's order.
Flows lowerTimes(Call& call) {
  constexpr int64_t kSumsOverSteps = -2;
  const Flow y = product(call, call[1], call[0]);
  if (call.integer("inferInputRankToMap", -1) != kSumsOverSteps) return {y};
  if (!y.isSequence()) call.malformed("there is no sequence to sum over");
  Value* sum =
      call.b.add(Op::ReduceSum, {padded(call.b, y, 0), call.b.ints({0})}, {{"keepdims", 0}});
  return {{sum, kBatch}};
}

Flows lowerTransposeTimes(Call& call) {
  const Flow& w = call[0];
  if (w.staticRank() > 2) call.malformed("the transposed operand has more than two axes");
  Value* matrix = withStaticRank(call.b, w, 2);
  matrix = call.b.moveAxis(matrix, w.dynamicRank, w.dynamicRank + 1);
  return {product(call, call[1], w.with(matrix))};
}

Flows lowerOneHot(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const int64_t count = call.integer("numClass");
  const int index = call.staticIndex("onehotAxis", x.staticRank() + 1);
  if (count < 1 || index > x.staticRank()) call.malformed("its classes or axis are impossible");
  // Not ONNX's OneHot, which counts negative classes from the end.
  Value* classes = b.cast(b.add(Op::Floor, {x.value}), DType::I64);
  Value* all = b.unsqueeze(b.iota(b.intScalar(count)), countingFrom(1, index));
  Value* isHot = b.add(Op::Equal, {b.unsqueeze(classes, {x.value->rank() - index}), all});
  Flow y = x.with(b.cast(isHot, x.value->dtype()));
  if (index == 0) y.classes = classes;
  return {y};
}

// Picks along the slowest static axis of the second operand.
Flows lowerGather(Call& call) {
  const Flow& indices = call[0];
  const Flow& table = call[1];
  if (table.staticRank() == 0) call.malformed("a scalar has nothing to pick from");
  if (table.dynamicRank != kNoBatch)
    call.unsupported("the table that it picks from has dynamic axes");
  Value* positions = call.b.cast(indices.value, DType::I64);
  return {indices.with(call.b.add(Op::Gather, {table.value, positions}, {{"axis", 0}}))};
}

Flows lowerCosDistance(Call& call) {
  Builder& b = call.b;
  Flows vectors;
  for (const Flow& x : call.operands)
    vectors.push_back(x.with(flatten(b, x.value, x.dynamicRank, x.value->rank())));
  const Values x = aligned(b, vectors);
  const auto dot = [&](Value* left, Value* right) {
    return b.add(Op::ReduceSum, {b.add(Op::Mul, {left, right}), b.ints({-1})}, {{"keepdims", 0}});
  };
  // CNTK bounds the inverse of a norm, so that a vector of zeros gives 0.
  constexpr double kSmallestNorm = 1e-30;
  Value* cosine = dot(x[0], x[1]);
  for (Value* vector : x) {
    Value* norm = b.add(Op::Sqrt, {dot(vector, vector)});
    cosine = b.add(Op::Div, {cosine, b.add(Op::Max, {norm, call.number(kSmallestNorm)})});
  }
  return {resultOf(call.operands, cosine)};
}

constexpr Lowering kMatrixLowerings[] = {
    {Primitive::CosDistance, 2, 2, lowerCosDistance},
    {Primitive::Gather, 2, 2, lowerGather},
    {Primitive::OneHot, 1, 1, lowerOneHot},
    {Primitive::Times, 2, 2, lowerTimes},
    {Primitive::TransposeTimes, 2, 2, lowerTransposeTimes},
};

}  // namespace

Lowerings matrixLowerings() { return kMatrixLowerings; }

}  // namespace cellfuse::cntk
