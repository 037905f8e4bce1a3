#include <algorithm>

#include "cells/normal_form.h"
#include "eval/eval.h"
#include "ir/indexing.h"
#include "ir/query.h"
#include "ir/slice.h"

// The operators that only move elements. Their kernels run on the numbers of one row's columns.

namespace cellfuse::cells {
namespace {

Refusal mixesRows(const Node& node) { return foreignToCells(node, "mixes the rows of the batch"); }

// The axes that a Concat, Flip, Gather, Slice or Split works along.
std::optional<Ints> workingAxes(const Node& node) {
  if (node.is(Op::Slice)) return slicedAxes(node);
  const std::optional<int> axis = axisOf(node);
  return axis ? std::optional(Ints{*axis}) : std::nullopt;
}

std::optional<Ints> operandAxes(const Node& node, Ints axes) {
  const Ints perm = node.is(Op::Transpose) ? permutationOf(node) : Ints();
  const std::optional<Ints> working = node.is(Op::Transpose) ? Ints() : workingAxes(node);
  if (!working || (node.is(Op::Transpose) && perm.empty())) return std::nullopt;
  for (int64_t& axis : axes) {
    if (axis < 0) continue;
    if (node.is(Op::Transpose)) axis = perm[axis];
    if (node.is(Op::Gather) && axis >= working->front())
      axis = std::max(axis - node.operand(1)->rank() + 1, working->front());
    if (contains(*working, axis)) return std::nullopt;
  }
  return axes;
}

// How many columns each axis has in front of it.
Ints columnsBefore(const Rows& rows) {
  Ints before{1};
  for (const int64_t size : rows.oneRow().value_or(Ints())) before.push_back(before.back() * size);
  return before;
}

}  // namespace

Tensor NormalForm::columnNumbers(const Rows& rows, int64_t first) {
  return Tensor::fromInts(DType::I64, rows.oneRow().value_or(Ints{0}),
                          countingFrom(first, rows.width()));
}

Result<Ranges> NormalForm::broadcastOperand(const Rows& result, Value* operand, bool isFactor) {
  const Node& node = *result.value->producer();
  Rows rows{operand, result.axes};
  for (int64_t& axis : rows.axes) {
    if (axis < 0) continue;
    const int64_t own = axis - (result.value->rank() - operand->rank());
    if (node.is(Op::Tile) && !operand->shape()[own].is(1) &&
        !operand->shape()[own].sameAs(result.value->shape()[axis]))
      return mixesRows(node);
    axis = own < 0 || operand->shape()[own].is(1) ? Rows::kShared : own;
  }
  CF_ASSIGN(const Ranges ranges, evaluate(rows, isFactor));
  if (node.is(Op::Mul) && contains(rows.axes, Rows::kShared) && dependsOnState_(result.value) &&
      !dependsOnState_(operand) && !std::ranges::all_of(ranges, &Expr::isConstant))
    return refuse(Reason::VariableWeights, locationOf(operand),
                  "a scale in the cell is not a constant");
  if (rows.width() == result.width()) return ranges;
  const Tensor numbers = columnNumbers(rows, 0);
  const Tensor target = Tensor::ofInts(result.oneRow().value_or(Ints()));
  const Result<Tensors> spread = cellfuse::evaluate(Op::Expand, {}, {&numbers, &target});
  if (!spread) return foreignToCells(node);
  return gather(ranges, spread->front().toInts());
}

Result<Ranges> NormalForm::reshaped(const Rows& rows, bool isFactor) {
  const Node& node = *rows.value->producer();
  Rows source{node.operand(0), rows.axes};
  const Ints before = columnsBefore(rows);
  const bool isLoneAxis =
      std::ranges::count_if(rows.axes, [](int64_t axis) { return axis >= 0; }) == 1;
  // The rows stay whole if each of their axes keeps its size and the columns in front of it.
  int own = 0;
  int64_t columns = 1;
  for (int axis = 0; axis < rows.value->rank(); ++axis) {
    const auto slot = std::ranges::find(rows.axes, axis);
    if (slot == rows.axes.end()) continue;
    const Shape& shape = source.value->shape();
    while (shape[own].isConstant() && (columns < before[axis] || shape[own].is(1)))
      columns *= shape[own++].value();
    if (columns != before[axis] || own >= shape.rank() ||
        !(isLoneAxis || shape[own].sameAs(rows.value->shape()[axis])))
      return mixesRows(node);
    source.axes[slot - rows.axes.begin()] = own++;
  }
  if (source.width() != rows.width()) return mixesRows(node);
  return evaluate(source, isFactor);
}

Result<Ranges> NormalForm::rearranged(const Rows& rows, bool isFactor) {
  const Node& node = *rows.value->producer();
  const std::optional<Ints> axes = operandAxes(node, rows.axes);
  if (!axes) return mixesRows(node);
  Ranges pool;
  int64_t poolWidth = 0;
  Tensors tensors(node.operandCount());
  std::vector<const Tensor*> operands(node.operandCount());
  for (int i = 0; i < node.operandCount(); ++i) {
    Value* operand = node.operand(i);
    if (!operand) continue;
    operands[i] = &tensors[i];
    if (i > 0 && !node.is(Op::Concat)) {
      if (!operand->constant()) return foreignToCells(node, "has indices that are not constant");
      tensors[i] = *operand->constant();
      continue;
    }
    if (operand->rank() != node.operand(0)->rank()) return foreignToCells(node);
    const Rows part{operand, *axes};
    CF_ASSIGN(const Ranges ranges, evaluate(part, isFactor));
    pool.insert(pool.end(), ranges.begin(), ranges.end());
    tensors[i] = columnNumbers(part, poolWidth);
    poolWidth += part.width();
  }
  const Result<Tensors> moved =
      cellfuse::evaluate(node.op(), node.attrs(), operands, node.resultCount());
  if (!moved || moved->at(rows.value->index()).size() != rows.width()) return foreignToCells(node);
  return gather(pool, moved->at(rows.value->index()).toInts());
}

Result<Ranges> NormalForm::summed(const Rows& rows, bool isFactor) {
  constexpr int64_t kMostParts = 8;
  const Node& node = *rows.value->producer();
  const std::optional<Ints> axes = constantAxes(node.operand(1), node.operand(0)->rank());
  if (!axes || axes->size() != 1) return foreignToCells(node);
  const int64_t summedAxis = axes->front();
  const Dim parts = node.operand(0)->shape()[summedAxis];
  if (!parts.isConstant() || parts.value() > kMostParts) return foreignToCells(node);
  Rows source{node.operand(0), rows.axes};
  for (int64_t& axis : source.axes)
    if (axis >= summedAxis && node.attrs().getInt("keepdims", 1) == 0) ++axis;
  CF_ASSIGN(const Ranges ranges, evaluate(source, isFactor));
  const Tensor numbers = columnNumbers(source, 0);
  Ranges total{Expr{rows.width()}};
  for (int64_t part = 0; part < parts.value(); ++part) {
    const Tensor index = Tensor::ofInts({part});
    CF_ASSIGN(const Tensors columns,
              cellfuse::evaluate(Op::Gather, {{"axis", summedAxis}}, {&numbers, &index}));
    total = combine(total, gather(ranges, columns.front().toInts()), operator+);
  }
  return total;
}

}  // namespace cellfuse::cells
