#include "read/common/tensorflow/ops/steps.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "ir/indexing.h"
#include "ops/query.h"
#include "rewrite/padding.h"

namespace cellfuse::tf {

Term atan2(Term y, Term x) {
  constexpr double kPi = std::numbers::pi;
  // The reciprocal shows the sign of a zero too.
  const auto isNegative = [](Term t) { return (t < 0).apply(Op::Or, 1 / t < 0); };
  const Term principal = where(isZero(y), y, (y / x).apply(Op::Atan));
  const Term turn = where(isNegative(y), x.number(-kPi), x.number(kPi));
  return where(isNegative(x), principal + turn, principal);
}

Term asScalarIndex(Builder& b, Value* x) {
  Value* index = asIndex(b, x);
  return {b, index->rank() == 0 ? index : b.reshape(index, {})};
}

Term asIndexVector(Builder& b, Value* x) {
  Value* index = asIndex(b, x);
  if (index->rank() == 0) return {b, b.unsqueeze(index, {0})};
  return {b, index->rank() == 1 ? index : b.reshape(index, {-1})};
}

Term elementOf(Builder& b, Value* vector, int64_t index) {
  const std::optional<Dims>& contents = vector->contents();
  if (contents && index < std::ssize(*contents) && (*contents)[index].isConstant())
    return {b, b.intScalar((*contents)[index].value())};
  return asIndex(b, b.pick(vector, 0, index));
}

Value* reshapeTo(Builder& b, Value* x, Value* shape) {
  // To TensorFlow a 0 is a size. ONNX can say so only from opset 14 on, so it is said only if
  // a 0 is written out; a computed size is 0 only for an empty batch or sequence.
  const Dims sizes = shape->contents().value_or(Dims());
  if (std::ranges::any_of(sizes, [](const Dim& size) { return size.is(0); }))
    return b.add(Op::Reshape, {x, shape}, {{"allowzero", 1}});
  return b.add(Op::Reshape, {x, shape});
}

Value* appendUnitAxes(Builder& b, Value* x, int rank, int count) {
  return count > 0 ? b.unsqueeze(x, countingFrom(rank, count)) : x;
}

Value* fitAxis(Builder& b, Value* x, int axis, Value* size) {
  const Dim wanted = scalarContents(size);
  if (x->shape()[axis].sameAs(wanted)) return x;
  if (!provenAtMost(x->shape()[axis], wanted)) x = b.sliceBetween(x, axis, b.intScalar(0), size);
  if (x->shape()[axis].sameAs(wanted)) return x;
  return paddedAt(b, PaddedEnd::Back, x, axis, b.add(Op::Sub, {size, b.sizeOf(x, axis)}));
}

Value* reverseSequences(Builder& b, Value* x, Value* lengths, int timeAxis) {
  // ONNX Runtime leaves a row of length 0 unwritten. Reversing one step changes nothing either.
  Value* clamped = asIndex(b, lengths).apply(Op::Max, b.intScalar(1));
  return b.add(Op::ReverseSequence, {x, clamped},
               {{"batch_axis", 1 - timeAxis}, {"time_axis", timeAxis}});
}

// A binary search, so that a large vocabulary costs no memory for each element of x.
Value* countNotAbove(Builder& b, const Tensor& sorted, Value* x) {
  Value* entries = b.constant(sorted);
  Value* size = b.intScalar(sorted.size());
  Term count(b, b.fill(b.shapeOf(x), DType::I64, 0));
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(sorted.size())); step > 0; step /= 2) {
    const Term more = (count + static_cast<double>(step)).apply(Op::Min, size);
    count = where(Term(b, x) < Term(b, b.add(Op::Gather, {entries, more - 1})), count, more);
  }
  return count;
}

Value* bucketize(Builder& b, const Tensor& boundaries, Value* x) {
  const DType dtype = x->dtype() == DType::F64 ? DType::F64 : DType::F32;
  return countNotAbove(b, boundaries.cast(DType::F32).cast(dtype), b.cast(x, dtype));
}

Value* filterFrom(Builder& b, Value* filter, int rank) {
  Ints perm = countingFrom(-2, rank + 2);
  perm[0] = rank + 1;
  perm[1] = rank;
  return b.transpose(filter, perm);
}

void describeWindow(Attributes& attrs, const Ints& kernel, const Ints& strides,
                    const Ints& dilations) {
  attrs.set("kernel_shape", kernel);
  if (std::ranges::max(strides) > 1) attrs.set("strides", strides);
  if (std::ranges::max(dilations) > 1) attrs.set("dilations", dilations);
}

}  // namespace cellfuse::tf
