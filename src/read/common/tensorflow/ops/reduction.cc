// Reductions, arg, top-k and cumulative operators.

#include <limits>

#include "ir/indexing.h"
#include "ops/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

// An empty list of axes reduces nothing.
Value* reduce(Builder& b, const TfNode& node, Op op, Value* x) {
  Value* axes = asIndexVector(b, node.input(1));
  if (axes->shape()[0].is(0)) return op == Op::ReduceL2 ? b.add(Op::Abs, {x}) : x;
  Attributes attrs{{"keepdims", node.boolAttr("keep_dims")}};
  if (!axes->shape()[0].isConstant()) attrs.set("noop_with_empty_axes", 1);
  return b.add(op, {x, axes}, attrs);
}

template <Op op>
Values lowerReduction(Builder& b, const TfNode& node) {
  return {reduce(b, node, op, node.input(0))};
}

// Counts the elements that decide the answer, which is right for an empty axis too.
template <bool wantsAll>
Values lowerLogical(Builder& b, const TfNode& node) {
  const Term x(b, node.input(0));
  Value* count = reduce(b, node, Op::ReduceSum, (wantsAll ? x.apply(Op::Not) : x).cast(DType::I32));
  return {wantsAll ? isZero({b, count}) : Term(b, count) > 0};
}

template <Op op>
Values lowerArg(Builder& b, const TfNode& node) {
  const int64_t axis = node.integer(1);
  const DType dtype = node.numericType("output_type", DType::I64);
  Term x(b, node.input(0));
  if (x->dtype() == DType::Bool) x = x.cast(DType::I32);
  return {x.apply(op, {{"axis", axis}, {"keepdims", 0}}).cast(dtype)};
}

Values lowerTopK(Builder& b, const TfNode& node) {
  const DType dtype = node.numericType("index_type", DType::I32);
  if (constantInt(node.input(1)) == 0) {  // ONNX wants a positive k.
    Value* none = b.slice(node.input(0), -1, 0, 0);
    return {none, b.cast(none, dtype)};
  }
  const Values top = b.addMany(Op::TopK, {node.input(0), asIndexVector(b, node.input(1))}, 2);
  return {top[0], b.cast(top[1], dtype)};
}

Values lowerCumsum(Builder& b, const TfNode& node) {
  Attributes attrs;
  for (const char* flag : {"exclusive", "reverse"})
    if (node.boolAttr(flag)) attrs.set(flag, 1);
  return {b.add(Op::CumSum, {node.input(0), asScalarIndex(b, node.input(1))}, attrs)};
}

// ONNX has CumProd only in its newest opsets, so this is a Scan.
Values lowerCumprod(Builder& b, const TfNode& node) {
  const int rank = node.rank(0);
  const int axis = node.axisIn(0, node.integer(1));
  const auto directed = [&](Value* x) { return node.boolAttr("reverse") ? b.flip(x, 0) : x; };
  Value* moved = directed(b.moveAxis(node.input(0), axis, 0));
  // A Scan needs a step even if there is no factor, so they get a 1 in front.
  Value* ones = b.fill(b.slice(b.shapeOf(moved), 0, 1, rank), moved->dtype(), 1);
  std::unique_ptr<Region> body = b.newRegion();
  Value* before = body->addArgument(ones->type());
  Value* after = Builder(*body, b.loc()).add(Op::Mul, {before, body->addArgument(ones->type())});
  body->setResults({after, after});
  Value* factors = b.concat({b.unsqueeze(ones, {0}), moved}, 0);
  Value* all = b.addScan({ones}, {factors}, std::move(body))->result(1);
  Value* products = node.boolAttr("exclusive")
                        ? b.slice(all, 0, 0, -1)
                        : b.slice(all, 0, 1, std::numeric_limits<int64_t>::max());
  return {b.transpose(directed(products), movingAxis(rank, 0, axis))};
}

constexpr Lowering kReductionLowerings[] = {
    {"All", 2, lowerLogical<true>},
    {"Any", 2, lowerLogical<false>},
    {"ArgMax", 2, lowerArg<Op::ArgMax>},
    {"ArgMin", 2, lowerArg<Op::ArgMin>},
    {"Cumprod", 2, lowerCumprod},
    {"Cumsum", 2, lowerCumsum},
    {"EuclideanNorm", 2, lowerReduction<Op::ReduceL2>},
    {"Max", 2, lowerReduction<Op::ReduceMax>},
    {"Mean", 2, lowerReduction<Op::ReduceMean>},
    {"Min", 2, lowerReduction<Op::ReduceMin>},
    {"Prod", 2, lowerReduction<Op::ReduceProd>},
    {"Sum", 2, lowerReduction<Op::ReduceSum>},
    {"TopKV2", 2, lowerTopK, "values indices"},
};

}  // namespace

Lowerings reductionLowerings() { return kReductionLowerings; }

}  // namespace cellfuse::tf
