#pragma once

#include "rewrite/term.h"

namespace cellfuse::keras {

// These reject what does not fit.

/// `axis` counted from the front of `rank` axes.
int checkedAxis(int64_t axis, int rank);
/// Sorted, and each once.
Ints checkedAxes(const Ints& axes, int rank);
/// Rejects sizes that cannot broadcast against each other.
void checkBroadcast(const Value* x, const Value* y);

/// The size of an axis, or -1 if it is not constant.
int64_t staticSize(const Value* x, int64_t axis);

/// Whether any, or all, of the bools along `axes` are true.
Value* anyAlong(Builder& b, Value* bools, const Ints& axes, bool keepDims = false);
Value* allAlong(Builder& b, Value* bools, const Ints& axes, bool keepDims = false);
Value* notEqual(Builder& b, Value* x, Value* y);

/// x with axes of size 1 appended until it has `rank`.
Value* withTrailingAxes(Builder& b, Value* x, int rank);
/// Each entry along `axis`, `times` in a row.
Value* repeatEach(Builder& b, Value* x, int axis, int64_t times);
/// [A,B,...] as [A*B,...], and such a tensor as [A,B,...] again, with A and B as in `original`.
Value* mergeLeadingAxes(Builder& b, Value* x);
Value* splitLeadingAxis(Builder& b, Value* x, Value* original);

/// x / sqrt(max(sum(x^2), floor)) along `axes`.
Term unitLength(const Term& x, const Ints& axes, double floor);

}  // namespace cellfuse::keras
