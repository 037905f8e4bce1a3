#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

Term standard(Builder& b, Op op, const Node& node) {
  Attributes attrs{{"dtype", static_cast<int64_t>(DType::F32)}};
  if (const std::optional<float> seed = op::Random(node).seed()) attrs.set("seed", *seed);
  Value* like = node.operand(0);
  if (!like) like = b.fill(b.ints(op::Random(node).shape()), DType::F32, 0);
  return {b, b.add(op, {like}, attrs)};
}

Values scaled(Builder& b, Op op, const Node& node, double scale, double offset) {
  if (op::Random(node).dtype() != DType::F32 || (node.is(op) && scale == 1 && offset == 0))
    return {};
  return {standard(b, op, node) * scale + offset};
}

}  // namespace

Values expandRandom(Builder& b, const Node& node) {
  const op::Random random(node);
  Value* x = node.operand(0);
  switch (node.op()) {
    case Op::Bernoulli:
      if (x->dtype() != DType::F32) return {};
      return {(standard(b, Op::RandomUniformLike, node) < Term(b, x)).cast(random.dtype())};
    case Op::Dropout: {
      const op::Dropout dropout(node);
      if (!dropout.mayTrain()) return {x, b.fill(b.shapeOf(x), DType::Bool, 1)};
      if (x->dtype() != DType::F32) return {};
      const Term given(b, dropout.ratio() ? dropout.ratio() : b.scalar(DType::F32, 0.5));
      const Term ratio = given.cast(DType::F32) * b.cast(dropout.training(), DType::F32);
      const Term kept = standard(b, Op::RandomUniformLike, node).apply(Op::GreaterOrEqual, ratio);
      return {Term(b, x) * kept.cast(DType::F32) / (1 - ratio), kept};
    }
    case Op::RandomNormal:
    case Op::RandomNormalLike:
      return scaled(b, Op::RandomNormalLike, node, random.scale(), random.mean());
    case Op::RandomUniform:
    case Op::RandomUniformLike:
      return scaled(b, Op::RandomUniformLike, node, double{random.high()} - random.low(),
                    random.low());
    default:
      return {};
  }
}

}  // namespace cellfuse::lowering
