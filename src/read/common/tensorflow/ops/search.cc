#include "read/common/tensorflow/ops/search.h"

#include <bit>

#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {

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

}  // namespace cellfuse::tf
