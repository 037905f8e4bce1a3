#include "read/keras/layers/math.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/size_names.h"
#include "read/common/rejection.h"

namespace cellfuse::keras {
namespace {

/// `leading`, then the sizes of x from axis `from` on.
Value* shapeEndingAs(Builder& b, Values leading, Value* x, int from) {
  for (int axis = from; axis < x->rank(); ++axis) leading.push_back(b.sizeOf(x, axis));
  return b.shapeFrom(leading);
}

}  // namespace

int checkedAxis(int64_t axis, int rank) {
  const auto normalized = normalizeAxis(axis, rank);
  if (!normalized) malformed("a tensor of rank {} has no axis {}", rank, axis);
  return *normalized;
}

Ints checkedAxes(const Ints& axes, int rank) {
  Ints checked;
  for (const int64_t axis : axes) checked.push_back(checkedAxis(axis, rank));
  std::ranges::sort(checked);
  if (std::ranges::adjacent_find(checked) != checked.end()) malformed("an axis is listed twice");
  return checked;
}

void checkBroadcast(const Value* x, const Value* y) {
  for (int back = 1; back <= std::min(x->rank(), y->rank()); ++back) {
    const int64_t first = staticSize(x, -back);
    const int64_t second = staticSize(y, -back);
    if (first > 1 && second > 1 && first != second)
      malformed("the shapes {} and {} do not fit each other", x->shape().str(), y->shape().str());
  }
}

int64_t staticSize(const Value* x, int64_t axis) {
  const Dim size = unpinned(x->shape()[axis]);
  return size.isConstant() ? size.value() : -1;
}

Value* anyAlong(Builder& b, Value* bools, const Ints& axes, bool keepDims) {
  return Term(b, bools).cast(DType::I32).reduce(Op::ReduceMax, axes, keepDims).cast(DType::Bool);
}

Value* allAlong(Builder& b, Value* bools, const Ints& axes, bool keepDims) {
  return Term(b, bools).cast(DType::I32).reduce(Op::ReduceMin, axes, keepDims).cast(DType::Bool);
}

Value* notEqual(Builder& b, Value* x, Value* y) {
  return b.add(Op::Not, {b.add(Op::Equal, {x, y})});
}

Value* withTrailingAxes(Builder& b, Value* x, int rank) {
  return x->rank() >= rank ? x : b.unsqueeze(x, countingFrom(x->rank(), rank - x->rank()));
}

Value* repeatEach(Builder& b, Value* x, int axis, int64_t times) {
  if (times < 1) malformed("it repeats {} times", times);
  if (times == 1) return x;
  Ints multiples(x->rank() + 1, 1);
  multiples[axis + 1] = times;
  Values sizes;
  for (int i = 0; i < x->rank(); ++i) sizes.push_back(b.sizeOf(x, i));
  sizes[axis] = b.add(Op::Mul, {sizes[axis], b.intScalar(times)});
  Value* tiled = b.add(Op::Tile, {b.unsqueeze(x, {axis + 1}), b.ints(multiples)});
  return b.add(Op::Reshape, {tiled, b.shapeFrom(sizes)});
}

Value* mergeLeadingAxes(Builder& b, Value* x) {
  Value* rows = b.add(Op::Mul, {b.sizeOf(x, 0), b.sizeOf(x, 1)});
  return b.add(Op::Reshape, {x, shapeEndingAs(b, {rows}, x, 2)});
}

Value* splitLeadingAxis(Builder& b, Value* x, Value* original) {
  const Values leading{b.sizeOf(original, 0), b.sizeOf(original, 1)};
  return b.add(Op::Reshape, {x, shapeEndingAs(b, leading, x, 1)});
}

Term unitLength(const Term& x, const Ints& axes, double floor) {
  return x / (x * x).reduce(Op::ReduceSum, axes).apply(Op::Max, floor).apply(Op::Sqrt);
}

}  // namespace cellfuse::keras
