#include "ir/query.h"
#include "write/tflite/lower/expansions.h"
#include "write/tflite/lower/term.h"

namespace cellfuse::tflite_writer {
namespace {

DType dtypeOf(const Node& node) {
  const DType inherited = node.operand(0) ? node.operand(0)->dtype() : DType::F32;
  return static_cast<DType>(node.attrs().getInt("dtype", static_cast<int64_t>(inherited)));
}

Term standard(Builder& b, Op op, const Node& node) {
  Attributes attrs{{"dtype", static_cast<int64_t>(DType::F32)}};
  if (const Attribute* seed = node.attrs().find("seed")) attrs.set("seed", *seed);
  Value* like = node.operand(0);
  if (!like) like = b.fill(b.ints(node.attrs().getInts("shape")), DType::F32, 0);
  return {b, b.add(op, {like}, attrs)};
}

Values scaled(Builder& b, Op op, const Node& node, double scale, double offset) {
  if (dtypeOf(node) != DType::F32 || (node.is(op) && scale == 1 && offset == 0)) return {};
  return {standard(b, op, node) * scale + offset};
}

}  // namespace

Values expandRandom(Builder& b, const Node& node) {
  const Attributes& attrs = node.attrs();
  Value* x = node.operand(0);
  switch (node.op()) {
    case Op::Bernoulli:
      if (x->dtype() != DType::F32) return {};
      return {(standard(b, Op::RandomUniformLike, node) < Term(b, x)).cast(dtypeOf(node))};
    case Op::Dropout: {
      const bool trains = node.operand(2) && constantInt(node.operand(2)) != 0;
      if (!trains) return {x, b.fill(b.shapeOf(x), DType::Bool, 1)};
      if (x->dtype() != DType::F32) return {};
      const Term given(b, node.operand(1) ? node.operand(1) : b.scalar(DType::F32, 0.5));
      const Term ratio = given.cast(DType::F32) * Term(b, b.cast(node.operand(2), DType::F32));
      const Term kept = standard(b, Op::RandomUniformLike, node).apply(Op::GreaterOrEqual, ratio);
      return {Term(b, x) * kept.cast(DType::F32) / (1 - ratio), kept};
    }
    case Op::RandomNormal:
    case Op::RandomNormalLike:
      return scaled(b, Op::RandomNormalLike, node, attrs.getFloat("scale", 1),
                    attrs.getFloat("mean"));
    case Op::RandomUniform:
    case Op::RandomUniformLike: {
      const double low = attrs.getFloat("low");
      return scaled(b, Op::RandomUniformLike, node, attrs.getFloat("high", 1) - low, low);
    }
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
