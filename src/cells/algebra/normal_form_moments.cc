#include <algorithm>

#include "cells/algebra/normal_form.h"
#include "ir/indexing.h"
#include "ops/interpreter.h"
#include "ops/query.h"
#include "ops/views.h"

// The operators of which layer normalisation is made.

namespace cellfuse::cells {

// One mean for each column of the result, as in a normalisation of all gates in one tensor.
Result<Ranges> NormalForm::averaged(const Rows& rows) {
  constexpr int64_t kMostMeans = 4;
  const Node& node = *rows.value->producer();
  CF_ASSIGN(const Rows source, rowsBefore(rows, 0));
  const std::optional<Ints> axes = constantAxes(node.operand(1), source.value->rank());
  if (!axes || axes->empty() || rows.width() > kMostMeans || !source.oneRow())
    return notInCells(node);
  CF_ASSIGN(const Ranges ranges, evaluate(source, false));
  Ints perm = countingFrom(0, source.value->rank());
  std::ranges::stable_partition(perm, [&](int64_t axis) { return !contains(*axes, axis); });
  const Tensor numbers = columnNumbers(source, 0);
  CF_ASSIGN(const Tensors grouped, cellfuse::evaluate(Op::Transpose, {{"perm", perm}}, {&numbers}));
  const Ints columns = grouped.front().toInts();
  const int64_t count = source.width() / rows.width();
  Ranges means;
  for (auto first = columns.begin(); first != columns.end(); first += count) {
    const Ranges group = gather(ranges, {first, first + count});
    if (group.size() != 1) return notInCells(node);
    means.push_back(atoms_.mean(group.front(), 1) *
                    (node.is(Op::ReduceSum) ? static_cast<double>(count) : 1));
  }
  return means;
}

Result<Ranges> NormalForm::raised(const Rows& rows) {
  const Node& node = *rows.value->producer();
  const double exponent = node.is(Op::Pow)    ? constantScalar(node.operand(1)).value_or(0)
                          : node.is(Op::Sqrt) ? 0.5
                                              : -1;
  CF_ASSIGN(Ranges ranges, broadcastOperand(rows, 0, false));
  for (Expr& expr : ranges) {
    std::optional<Expr> power;
    if (exponent == 2) power = expr * expr;
    if (exponent == -1) power = atoms_.reciprocal(expr);
    if (exponent == 0.5 || exponent == -0.5) power = atoms_.root(expr, exponent < 0);
    if (!power) return notInCells(node);
    expr = *power;
  }
  return ranges;
}

Result<Ranges> NormalForm::layerNormalized(const Rows& rows) {
  const Node& node = *rows.value->producer();
  const int axis = axisOf(node).value_or(-1);
  if (axis < 0 || rows.value->index() != 0 || std::ranges::max(rows.axes) >= axis)
    return notInCells(node);
  const Ints sizes = rows.oneRow().value_or(Ints());
  const int64_t count = checkedElementCount(Ints(sizes.begin() + axis, sizes.end())).value_or(1);
  CF_ASSIGN(const Ranges ranges, evaluate({node.operand(0), rows.axes}, false));
  Ranges normalized;
  for (int64_t first = 0; first < rows.width(); first += count) {
    const Ranges group = gather(ranges, countingFrom(first, count));
    if (group.size() != 1 || normalized.size() == 4) return notInCells(node);
    const Expr centred = group.front() - atoms_.mean(group.front(), count);
    const Expr variance = atoms_.mean(centred * centred, count);
    normalized.push_back(centred * atoms_.root(variance + op::Normalization(node).epsilon(), true));
  }
  CF_ASSIGN(const Ranges scale, broadcastOperand(rows, 1, false));
  normalized = combine(normalized, scale, operator*);
  if (!op::Normalization(node).bias()) return normalized;
  CF_ASSIGN(const Ranges bias, broadcastOperand(rows, 2, false));
  return combine(normalized, bias, operator+);
}

}  // namespace cellfuse::cells
