// Random numbers have TensorFlow's distributions, but not its sequences.

#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

Term draw(Builder& b, Op op, Value* shape, DType dtype) {
  const DType drawn = dtype == DType::F64 ? dtype : DType::F32;
  return Term(b, b.fill(asIndexVector(b, shape), drawn, 0)).apply(op).cast(dtype);
}

template <Op op>
Values lowerRandom(Builder& b, const TfNode& node) {
  return {draw(b, op, node.input(0), node.numericType("dtype", DType::F32))};
}

Values lowerUniformInt(Builder& b, const TfNode& node) {
  const Term low(b, node.input(1));
  const Term range = Term(b, node.input(2)).cast(DType::F64) - low.cast(DType::F64);
  const Term offset = draw(b, Op::RandomUniformLike, node.input(0), DType::F64) * range;
  return {low + offset.apply(Op::Min, range - 1).cast(low->dtype())};
}

// TensorFlow draws again until a number lies within two deviations. After kDraws, one in 10^10
// still does not, and is clipped.
Values lowerTruncatedNormal(Builder& b, const TfNode& node) {
  constexpr int kDraws = 8;
  const DType dtype = node.numericType("dtype");
  Term x = draw(b, Op::RandomNormalLike, node.input(0), dtype);
  for (int i = 1; i < kDraws; ++i)
    x = where(x.apply(Op::Abs) < 2, x, draw(b, Op::RandomNormalLike, node.input(0), dtype));
  return {x.clip(-2, 2)};
}

// The largest of the logits plus Gumbel noise is a sample of their softmax.
Values lowerMultinomial(Builder& b, const TfNode& node) {
  const DType dtype = node.numericType("output_dtype", DType::I64);
  Value* logits = b.cast(node.input(0), DType::F32);
  Value* shape =
      b.shapeFrom({b.sizeOf(logits, 0), asScalarIndex(b, node.input(1)), b.sizeOf(logits, 1)});
  const Term uniform = draw(b, Op::RandomUniformLike, shape, DType::F32).clip(1e-30, 1 - 1e-7);
  const Term scores = Term(b, b.unsqueeze(logits, {1})) - (-uniform.apply(Op::Log)).apply(Op::Log);
  return {scores.apply(Op::ArgMax, {{"axis", 2}, {"keepdims", 0}}).cast(dtype)};
}

constexpr Lowering kRandomLowerings[] = {
    {.ops = "Multinomial", .inputs = 2, .lower = lowerMultinomial, .rank = 2},
    {"RandomStandardNormal", 1, lowerRandom<Op::RandomNormalLike>},
    {"RandomUniform", 1, lowerRandom<Op::RandomUniformLike>},
    {"RandomUniformInt", 3, lowerUniformInt},
    {"TruncatedNormal", 1, lowerTruncatedNormal},
};

}  // namespace

Lowerings randomLowerings() { return kRandomLowerings; }

}  // namespace cellfuse::tf
