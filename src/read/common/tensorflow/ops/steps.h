#pragma once

#include "rewrite/term.h"

// The few steps that many lowerings share, and Keras's layers with them.

namespace cellfuse::tf {

/// The angle of the point (x, y), from -pi to pi.
Term atan2(Term y, Term x);

inline Term asIndex(Builder& b, Value* x) { return {b, b.cast(x, DType::I64)}; }
/// An integer tensor of one element as i64[].
Term asScalarIndex(Builder& b, Value* x);
/// An integer scalar or vector as i64[n].
Term asIndexVector(Builder& b, Value* x);
/// Element `index` of an integer vector, as i64[].
Term elementOf(Builder& b, Value* vector, int64_t index);
Value* reshapeTo(Builder& b, Value* x, Value* shape);
/// `x` with `count` axes of size 1 after its `rank` axes.
Value* appendUnitAxes(Builder& b, Value* x, int rank, int count);
/// Pads or crops one axis at its end, with zeros, to the i64 scalar `size`. Needs x's rank.
Value* fitAxis(Builder& b, Value* x, int axis, Value* size);
/// Reverses the first `lengths[b]` steps of each row. The axes are 0 and 1, in either order.
Value* reverseSequences(Builder& b, Value* x, Value* lengths, int timeAxis);

/// For each element of x, as i64: how many entries of the ascending vector `sorted` it is not
/// below.
Value* countNotAbove(Builder& b, const Tensor& sorted, Value* x);

/// The same for boundaries that are compared as floats, unless x is f64.
Value* bucketize(Builder& b, const Tensor& boundaries, Value* x);

/// [spatial..., a, b] -> [b, a, spatial...], with `rank` spatial axes.
Value* filterFrom(Builder& b, Value* filter, int rank);
/// Sets the attributes of a convolution or a pooling, but for its padding.
void describeWindow(Attributes& attrs, const Ints& kernel, const Ints& strides,
                    const Ints& dilations);

}  // namespace cellfuse::tf
