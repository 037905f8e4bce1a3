#pragma once

#include "rewrite/builder.h"

namespace cellfuse::tf {

/// For each element of x, as i64: how many entries of the ascending vector `sorted` it is not
/// below.
Value* countNotAbove(Builder& b, const Tensor& sorted, Value* x);

/// The same for boundaries that are compared as floats, unless x is f64.
Value* bucketize(Builder& b, const Tensor& boundaries, Value* x);

}  // namespace cellfuse::tf
