#pragma once

#include "rewrite/builder.h"

namespace cellfuse::keras {

/// A value with arithmetic on it, so that layers read as their equations do. A plain number takes
/// the other operand's dtype.
struct Term {
  Builder& b;
  Value* value;

  operator Value*() const { return value; }
  Term with(Value* other) const { return {b, other}; }
  Term number(double x) const { return with(b.scalar(value->dtype(), x)); }
  Term apply(Op op, Attributes attrs = {}) const {
    return with(b.add(op, {value}, std::move(attrs)));
  }
  Term apply(Op op, Value* other) const { return with(b.add(op, {value, other})); }
  Term apply(Op op, double other) const { return apply(op, number(other).value); }
  Term reduce(Op op, const Ints& axes, bool keepDims = true) const {
    return with(b.add(op, {value, b.ints(axes)}, {{"keepdims", keepDims}}));
  }
  /// This where `condition` holds, and `otherwise` elsewhere.
  Term where(Value* condition, Value* otherwise) const {
    return with(b.add(Op::Where, {condition, value, otherwise}));
  }
  Term where(Value* condition, double otherwise) const {
    return where(condition, number(otherwise).value);
  }
  Term clip(double low, double high) const {
    return with(b.add(Op::Clip, {value, number(low), number(high)}));
  }
};

inline Term operator+(const Term& x, Value* y) { return x.apply(Op::Add, y); }
inline Term operator-(const Term& x, Value* y) { return x.apply(Op::Sub, y); }
inline Term operator*(const Term& x, Value* y) { return x.apply(Op::Mul, y); }
inline Term operator/(const Term& x, Value* y) { return x.apply(Op::Div, y); }
inline Term operator+(const Term& x, double y) { return x.apply(Op::Add, y); }
inline Term operator-(const Term& x, double y) { return x.apply(Op::Sub, y); }
inline Term operator*(const Term& x, double y) { return x.apply(Op::Mul, y); }
inline Term operator/(const Term& x, double y) { return x.apply(Op::Div, y); }
inline Term operator-(double x, const Term& y) { return y.number(x) - y.value; }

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
