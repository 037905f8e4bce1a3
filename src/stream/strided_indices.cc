#include "stream/strided_indices.h"

#include <cmath>

#include "ops/interpreter.h"
#include "ops/views.h"

namespace cellfuse::stream {
namespace {

// Exporters need a handful of operators for the indices of frames.
constexpr int kMostOperators = 24;

bool isWhole(double number) { return std::abs(number) < 0x1p24 && number == std::floor(number); }

std::optional<StridedIndices> ofTable(const Tensor& table, int axis) {
  if (!isNumeric(table.dtype()) || table.dtype() == DType::Bool || table.size() == 0 ||
      table.dim(axis) < 2)
    return std::nullopt;
  const int64_t stride = stridesOf(table.dims())[axis];
  const double step = table.doubleAt(stride) - table.doubleAt(0);
  for (int64_t i = 0; i < table.size(); ++i) {
    const bool isFirst = i / stride % table.dim(axis) == 0;
    if (!isWhole(table.doubleAt(i)) ||
        (!isFirst && table.doubleAt(i) != table.doubleAt(i - stride) + step))
      return std::nullopt;
  }
  return StridedIndices{
      compute(Op::Slice, {table, Tensor::ofInts({0}), Tensor::ofInts({1}), Tensor::ofInts({axis})}),
      static_cast<int64_t>(step)};
}

std::optional<StridedIndices> follow(const Value* value, int axis, int& budget);

std::optional<StridedIndices> ofArithmetic(const Node& node, int axis, int& budget) {
  Tensors firsts;
  Ints steps;
  for (int i = 0; i < node.operandCount(); ++i) {
    const Value* operand = node.operand(i);
    const std::optional<int> own = axisBefore(node.result(), i, axis);
    const std::optional<StridedIndices> part =
        own                   ? follow(operand, *own, budget)
        : operand->constant() ? std::optional(StridedIndices{*operand->constant(), 0})
                              : std::nullopt;
    if (!part) return std::nullopt;
    firsts.push_back(part->first);
    steps.push_back(part->step);
  }
  int64_t step = node.is(Op::Sub) ? steps[0] - steps[1] : steps[0] + steps[1];
  if (node.is(Op::Mul)) {
    const double factor = firsts[steps[0] == 0 ? 0 : 1].splat().value_or(NAN);
    if ((steps[0] != 0 && steps[1] != 0) || !isWhole(factor * static_cast<double>(step)))
      return std::nullopt;
    step = static_cast<int64_t>(factor * static_cast<double>(step));
  }
  const Result<Tensors> first = evaluate(node.op(), {}, {&firsts[0], &firsts[1]}, 1, {1 << 22});
  return first ? std::optional(StridedIndices{first->front(), step}) : std::nullopt;
}

std::optional<StridedIndices> follow(const Value* value, int axis, int& budget) {
  if (value->constant()) return ofTable(*value->constant(), axis);
  const Node* node = value->producer();
  if (!node || --budget < 0 || !isInteger(value->dtype())) return std::nullopt;
  if (node->is(Op::Range)) {
    const std::optional<int64_t> first = constantInt(op::Range(*node).start());
    const std::optional<int64_t> step = constantInt(op::Range(*node).step());
    if (!first || !step || !isWhole(static_cast<double>(*step))) return std::nullopt;
    return StridedIndices{Tensor::fromInts(value->dtype(), {1}, {*first}), *step};
  }
  if (node->is(Op::Add) || node->is(Op::Sub) || node->is(Op::Mul))
    return ofArithmetic(*node, axis, budget);

  const std::optional<int> before = axisBefore(value, 0, axis);
  Dims dims = value->shape().dims();
  dims.at(axis) = 1;
  const std::optional<Ints> sizes = Shape(dims).constant();
  std::optional<StridedIndices> own =
      before && sizes ? follow(node->operand(0), *before, budget) : std::nullopt;
  if (!own || Shape(dims).elementCount().value() > 1 << 22) return std::nullopt;
  if (isReshape(node->op())) {
    own->first = own->first.reshaped(*sizes);
  } else if (node->is(Op::Expand)) {
    own->first = compute(Op::Expand, {own->first, Tensor::ofInts(*sizes)});
  } else if (node->is(Op::Transpose)) {
    own->first = compute(Op::Transpose, {own->first}, node->attrs());
  } else if (node->is(Op::Cast) && bitsOf(value->dtype()) >= 32) {
    own->first = own->first.cast(value->dtype());
  } else {
    return std::nullopt;
  }
  return own;
}

}  // namespace

std::optional<StridedIndices> stridedIndicesOf(const Value* value, int axis) {
  int budget = kMostOperators;
  return follow(value, axis, budget);
}

}  // namespace cellfuse::stream
