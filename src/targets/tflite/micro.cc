#include <cmath>

#include "ops/query.h"
#include "targets/lower/expansions.h"
#include "targets/lower/lower.h"
#include "targets/tflite/lower.h"

// The primitives that TFLite Micro has no kernel for, in those that it has.

namespace cellfuse::tflite_writer {
namespace {

using namespace lowering;

// For a constant exponent that is a small multiple of 1/2.
Value* power(const Term& x, const Value* exponent) {
  constexpr double kMostFactors = 8;
  const std::optional<double> given = constantScalar(exponent);
  if (!given || exponent->rank() > x->rank() || x->dtype() != DType::F32) return nullptr;
  const double size = std::abs(*given);
  if (size == 0 || size > kMostFactors || 2 * size != std::floor(2 * size)) return nullptr;
  const bool isWhole = size == std::floor(size);
  Term result = isWhole ? x : x.apply(Op::Sqrt);
  for (int factors = isWhole ? 2 : 1; factors <= size; ++factors) result = result * x;
  return *given < 0 ? 1 / result : result;
}

Value* tiled(Builder& b, Value* x, const Value* repeats) {
  const std::optional<Ints> counts = constantInts(repeats);
  const std::optional<Ints> sizes = x->shape().constant();
  if (!counts || !sizes || counts->size() != sizes->size()) return nullptr;
  for (int axis = 0; axis < std::ssize(*counts); ++axis) {
    const int64_t count = (*counts)[axis];
    if (count == 1) continue;
    Ints wider(x->rank() + 1, 1);
    wider[axis] = count;
    x = b.mergeAxes(b.add(Op::Expand, {b.unsqueeze(x, {axis}), b.ints(wider)}), axis);
  }
  return x;
}

Value* selectedIntegers(const Term& condition, const Node& node) {
  if (node.result()->dtype() != DType::I32) return nullptr;
  const Term flag = condition.cast(DType::I32);
  return flag * Term(flag.builder(), node.operand(1)) + (1 - flag) * op::Where(node).ifFalse();
}

Values expandForMicro(Builder& b, const Node& node) {
  if (!node.operand(0) || !isNumeric(node.operand(0)->dtype())) return {};
  const Term x(b, node.operand(0));
  switch (node.op()) {
    case Op::DFT:
      return only(fourierByMatrix(b, node));
    case Op::Gelu:
      return only(formulaFor(b, node));
    case Op::Pow:
      return only(power(x, node.operand(1)));
    case Op::Sign:
      return {(x > 0).cast(x->dtype()) - (x < 0).cast(x->dtype())};
    case Op::Tile:
      return only(tiled(b, x, node.operand(1)));
    case Op::Where:
      return only(selectedIntegers(x, node));
    default:
      return {};
  }
}

}  // namespace

void lowerForMicro(Graph& graph) {
  lowerFurther(graph, {"expand-for-micro", onAny,
                       [](Node& root) { return expandWith(root, {expandForMicro}); }});
}

}  // namespace cellfuse::tflite_writer
