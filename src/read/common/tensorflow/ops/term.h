#pragma once

#include "rewrite/builder.h"

// Lets lowerings write formulas as formulas, and holds the few steps that many of them share.

namespace cellfuse::tf {

/// A value together with the Builder that operators on it go to.
class Term {
 public:
  Term(Builder& b, Value* value) : b_(&b), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const { return value_; }
  /// A scalar of this term's type.
  Term like(double number) const { return {*b_, b_->scalar(value_->dtype(), number)}; }
  Term cast(DType dtype) const { return {*b_, b_->cast(value_, dtype)}; }
  Term apply(Op op, Attributes attrs = {}) const;
  Term apply(Op op, Value* other, Attributes attrs = {}) const;
  /// `then` where this term is true, else `otherwise`.
  Term select(Value* then, Value* otherwise) const;
  Term clip(double low, double high) const;

 private:
  Builder* b_;
  Value* value_;
};

#define CF_TERM_OPERATOR(symbol, op)                                           \
  inline Term operator symbol(Term x, Term y) { return x.apply(op, y); }       \
  inline Term operator symbol(Term x, double y) { return x symbol x.like(y); } \
  inline Term operator symbol(double x, Term y) { return y.like(x) symbol y; }
CF_TERM_OPERATOR(+, Op::Add)
CF_TERM_OPERATOR(-, Op::Sub)
CF_TERM_OPERATOR(*, Op::Mul)
CF_TERM_OPERATOR(/, Op::Div)
CF_TERM_OPERATOR(<, Op::Less)
CF_TERM_OPERATOR(>, Op::Greater)
#undef CF_TERM_OPERATOR

inline Term operator-(Term x) { return x.apply(Op::Neg); }
inline Term isZero(Term x) { return x.apply(Op::Equal, x.like(0)); }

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

}  // namespace cellfuse::tf
