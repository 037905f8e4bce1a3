#include "cells/algebra/rows.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/walk.h"

namespace cellfuse::cells {

Ints rowsFirst(const Rows& rows) {
  Ints perm = rows.axes;
  std::erase_if(perm, [](int64_t axis) { return axis < 0; });
  for (int axis = 0; axis < rows.value->rank(); ++axis)
    if (!contains(rows.axes, axis)) perm.push_back(axis);
  return perm;
}

std::optional<Ints> Rows::oneRow() const {
  if (!value->type().isTensor() || value->rank() < 0) return std::nullopt;
  Dims dims = value->shape().dims();
  for (const int64_t axis : axes)
    if (axis >= 0) dims.at(axis) = 1;
  const std::optional<Ints> sizes = Shape(dims).constant();
  const int64_t count = sizes ? checkedElementCount(*sizes).value_or(0) : 0;
  return count > 0 && count <= kWidest ? sizes : std::nullopt;
}

int64_t Rows::width() const { return checkedElementCount(oneRow().value_or(Ints{0})).value_or(0); }

Refusal whyNoRows(const Value* value) {
  const auto isTooWide = [](const Dim& size) { return provenAtMost(Rows::kWidest + 1, size); };
  if (std::ranges::any_of(value->shape().dims(), isTooWide))
    return refuse(Reason::SearchLimit, locationOf(value),
                  "{} is wider than the {} columns in which cellfuse seeks cells",
                  value->type().str(), Rows::kWidest);
  return refuse(Reason::NotACell, locationOf(value), "{} is not a batch of rows of a fixed width",
                value->type().str());
}

std::vector<Rows> rowChoices(Value* value) {
  std::vector<Rows> choices;
  for (int axis = 0; axis < value->rank(); ++axis)
    if (!value->shape()[axis].is(1)) choices.push_back({value, {axis}});
  choices.insert(choices.size() == 1 ? choices.begin() : choices.end(), {value, {Rows::kSingle}});
  std::erase_if(choices, [](const Rows& rows) { return !rows.oneRow(); });
  return choices;
}

Value* toMatrix(Builder& b, Value* x, const Rows& like) {
  Ints target;
  Ints lacking;
  for (int i = 0; i < std::ssize(like.axes); ++i) {
    if (like.axes[i] < 0) {
      lacking.push_back(i);
    } else {
      target.push_back(0);
    }
  }
  target.push_back(like.width());
  x = b.transpose(x, rowsFirst(like));
  return b.unsqueeze(
      x->rank() == std::ssize(target) && x->shape()[-1].is(like.width()) ? x : b.reshape(x, target),
      lacking);
}

Value* fromMatrix(Builder& b, Value* matrix, const Rows& like) {
  const Ints perm = rowsFirst(like);
  Ints target;
  for (const int64_t axis : perm)
    target.push_back(contains(like.axes, axis) ? 0 : like.value->shape()[axis].value());
  if (target != Ints{0, like.width()}) matrix = b.reshape(matrix, target);
  return b.transpose(matrix, inversePermutation(perm));
}

Value* takeColumns(Builder& b, Value* matrix, const Ints& columns) {
  const int axis = matrix->rank() - 1;
  if (columns == countingFrom(columns.front(), std::ssize(columns)))
    return b.slice(matrix, axis, columns.front(), columns.back() + 1);
  return b.add(Op::Gather, {matrix, b.ints(columns)}, {{"axis", axis}});
}

bool coversRows(const Dim& rows, const Dim& other) {
  return (rows.isConstant() && !rows.is(1)) || broadcast(rows, other).sameAs(rows);
}

Value* withBatch(Builder& b, Value* x, int axis, Value* batchOf, int batchAxis) {
  const Dim own = x->shape()[axis];
  if (coversRows(own, batchOf->shape()[batchAxis])) return x;
  Values target{b.sizeOf(batchOf, batchAxis), b.ints(Ints(x->rank() - axis - 1, 1))};
  return b.add(Op::Expand, {x, b.shapeFrom(target)});
}

}  // namespace cellfuse::cells
