
#include "cells/algebra/normal_form.h"
#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/views.h"

// The operators that multiply by weights.

namespace cellfuse::cells {
namespace {

// For each column of a row of `sizes`, its offset in the weights. Every long axis must be one of
// theirs and not of `other`, or the matrix would fall into blocks.
std::optional<Ints> offsetsOf(const std::string& labels, const Ints& sizes,
                              const std::string& weightLabels, const Tensor& weights,
                              const std::string& other, const Ints& otherSizes) {
  const Ints strides = stridesOf(weights.dims());
  Ints offsets{0};
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const size_t own = weightLabels.find(labels[axis]);
    const size_t shared = other.find(labels[axis]);
    if (own == std::string::npos || weights.dims()[own] != sizes[axis] ||
        (shared != std::string::npos && otherSizes[shared] != 1))
      return std::nullopt;
    Ints longer;
    for (const int64_t offset : offsets)
      for (int64_t k = 0; k < sizes[axis]; ++k) longer.push_back(offset + k * strides[own]);
    offsets = std::move(longer);
  }
  return offsets;
}

// `count` rows of a [rows, width] matrix from `first` on, as the block that a row is multiplied by.
Block transposedRows(const Tensor& matrix, int64_t first, int64_t count) {
  Ints columns = countingFrom(first, count);
  for (int64_t& column : columns) column *= matrix.dim(1);
  return {matrix, countingFrom(0, matrix.dim(1)), columns};
}

Expr partOf(const std::optional<Tensor>& vector, int64_t first, int64_t count) {
  Coefficients numbers(count);
  for (int64_t j = 0; j < count && vector; ++j) numbers[j] = vector->doubleAt(first + j);
  return Expr::constant(std::move(numbers));
}

}  // namespace

Expr NormalForm::map(const Ranges& ranges, const Block& block) {
  Expr sum{std::ssize(block.columns)};
  auto row = block.rows.begin();
  for (const Expr& range : ranges) {
    sum = sum + atoms_.map(range, {block.elements, {row, row + range.width}, block.columns});
    row += range.width;
  }
  return sum;
}

Result<Ranges> NormalForm::product(const Rows& rows) {
  const Node& node = *rows.value->producer();
  const std::optional<EinsumLabels> labels = op::Product(node).labels();
  if (!labels || labels->operands.size() != 2) return notInCells(node);
  const auto isWeights = [&](int i) {
    return node.operand(i)->constant() && !bound_.contains(node.operand(i));
  };
  if (!isWeights(0) && !isWeights(1)) {
    if (dependsOnState_(node.operand(0)) == dependsOnState_(node.operand(1)))
      return notInCells(node, "multiplies two computed tensors");
    return refuse(Reason::VariableWeights, node.loc(),
                  "{} multiplies the state by a matrix that is not a constant", node.opName());
  }
  // Of two constants, one is a first step's state, and most often zeros.
  const int weightIndex = isWeights(1) && !(isWeights(0) && isZeros(node.operand(1))) ? 1 : 0;
  const Tensor& weights = *node.operand(weightIndex)->constant();
  const std::string& weightLabels = labels->operands[weightIndex];
  const std::string& dataLabels = labels->operands[1 - weightIndex];
  CF_ASSIGN(const Rows data, rowsBefore(rows, 1 - weightIndex));
  const Ints dataSizes = data.oneRow().value_or(Ints(dataLabels.size(), 0));
  const Ints resultSizes = rows.oneRow().value_or(Ints());
  const auto in =
      offsetsOf(dataLabels, dataSizes, weightLabels, weights, labels->result, resultSizes);
  const auto out =
      offsetsOf(labels->result, resultSizes, weightLabels, weights, dataLabels, dataSizes);
  if (!in || !out || std::ssize(*in) * std::ssize(*out) != weights.size())
    return notInCells(node, "is not one matrix applied to each row");

  CF_ASSIGN(const Ranges factor, evaluate(data, true));
  Ranges result{map(factor, {weights, *in, *out}) * op::Gemm(node).alpha()};
  if (!op::Gemm(node).c()) return result;
  CF_ASSIGN(Ranges bias, broadcastOperand(rows, 2, false));
  for (Expr& expr : bias) expr = expr * op::Gemm(node).beta();
  return combine(result, bias, operator+);
}

// An exporter may write each step of a loop as a fused operator over a sequence of length 1.
Result<Ranges> NormalForm::cellStep(const Rows& rows) {
  const Node& node = *rows.value->producer();
  const Cell cell = Cell::of(node);
  const CellSpec& spec = cell.spec;
  const int64_t batchAxis = rows.value->index() == 0 ? 1 : 0;
  const int64_t units = spec.units();
  if (!cell.x->shape()[0].is(1) || cell.mask || spec.clip || spec.projection || spec.cellClip ||
      spec.layerNorm || rows.axes.size() != 1 || (rows.axes[0] >= 0 && rows.axes[0] != batchAxis) ||
      rows.width() != units)
    return notInCells(node, "runs a whole layer within each step of this one");
  const auto rowsOf = [&](Value* value, int64_t axis) {
    return Rows{value, {rows.axes[0] < 0 ? rows.axes[0] : axis}};
  };
  const auto stateOf = [&](Value* value) {
    return value ? of(rowsOf(value, 0)) : Result<Expr>(Expr{units});
  };
  CF_ASSIGN(const Ranges x, evaluate(rowsOf(cell.x, 1), true));
  CF_ASSIGN(const Expr h, stateOf(cell.h0));
  CF_ASSIGN(const Expr c, stateOf(cell.c0));
  if (h.width != units || c.width != units || rowsOf(cell.x, 1).width() != spec.inputSize())
    return notInCells(node);

  const auto fromInput = [&](int64_t gate) {
    return map(x, transposedRows(spec.w, gate * units, units)) +
           partOf(spec.bias, gate * units, units);
  };
  const auto fromState = [&](int64_t gate, const Expr& state) {
    return atoms_.map(state, transposedRows(spec.r, gate * units, units));
  };
  const auto apply = [&](int slot, const Expr& a) {
    return atoms_.activate(spec.activations[slot], a, node.loc());
  };
  const auto gate = [&](int64_t index, const Expr& seen) {
    return apply(0, fromInput(index) + fromState(index, h) +
                        partOf(spec.peepholes, index * units, units) * seen);
  };
  if (spec.kind == CellKind::Rnn) return Ranges{gate(0, c)};
  if (spec.kind == CellKind::Gru) {
    const Expr recurrent =
        spec.resetAfter ? gate(1, c) * (fromState(2, h) + partOf(spec.recurrentBias, 0, units))
                        : fromState(2, gate(1, c) * h);
    const Expr candidate = apply(1, fromInput(2) + recurrent);
    return Ranges{candidate + gate(0, c) * (h - candidate)};
  }
  const Expr next = gate(2, c) * c + gate(0, c) * apply(1, fromInput(3) + fromState(3, h));
  return Ranges{rows.value->index() == 2 ? next : gate(1, next) * apply(2, next)};
}

}  // namespace cellfuse::cells
