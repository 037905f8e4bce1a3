#pragma once

#include "rewrite/builder.h"

namespace cellfuse::tflite_writer {

/// A value with arithmetic operators, so that a formula reads as one. A plain number takes the
/// element type of the other operand.
class Term {
 public:
  Term(Builder& b, Value* value) : b_(&b), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const { return value_; }
  Builder& builder() const { return *b_; }

  Term number(double value) const { return {*b_, b_->scalar(value_->dtype(), value)}; }
  Term apply(Op op, Attributes attrs = {}) const {
    return {*b_, b_->add(op, {value_}, std::move(attrs))};
  }
  Term apply(Op op, const Term& other) const { return {*b_, b_->add(op, {value_, other})}; }
  Term cast(DType dtype) const { return {*b_, b_->cast(value_, dtype)}; }
  Term unsqueeze(const Ints& axes) const { return {*b_, b_->unsqueeze(value_, axes)}; }
  /// Keeps the axes.
  Term reduce(Op op, const Ints& axes) const {
    return {*b_, b_->add(op, {value_, b_->ints(axes)})};
  }

 private:
  Builder* b_;
  Value* value_;
};

// Operands are evaluated in an order that is up to the compiler, which only shows in the order of
// independent nodes.
inline Term operator+(const Term& x, const Term& y) { return x.apply(Op::Add, y); }
inline Term operator-(const Term& x, const Term& y) { return x.apply(Op::Sub, y); }
inline Term operator*(const Term& x, const Term& y) { return x.apply(Op::Mul, y); }
inline Term operator/(const Term& x, const Term& y) { return x.apply(Op::Div, y); }
inline Term operator<(const Term& x, const Term& y) { return x.apply(Op::Less, y); }
inline Term operator-(const Term& x) { return x.apply(Op::Neg); }
inline Term operator+(const Term& x, double y) { return y == 0 ? x : x + x.number(y); }
inline Term operator-(const Term& x, double y) { return y == 0 ? x : x - x.number(y); }
inline Term operator*(const Term& x, double y) { return y == 1 ? x : x * x.number(y); }
inline Term operator/(const Term& x, double y) { return y == 1 ? x : x / x.number(y); }
inline Term operator-(double x, const Term& y) { return y.number(x) - y; }
inline Term operator/(double x, const Term& y) { return y.number(x) / y; }
inline Term operator<(const Term& x, double y) { return x < x.number(y); }
inline Term operator>(const Term& x, double y) { return x.apply(Op::Greater, x.number(y)); }

inline Term atLeast(const Term& x, double bound) { return x.apply(Op::Max, x.number(bound)); }
inline Term atMost(const Term& x, double bound) { return x.apply(Op::Min, x.number(bound)); }
inline Term equal(const Term& x, const Term& y) { return x.apply(Op::Equal, y); }
inline Term where(const Term& condition, Value* yes, Value* no) {
  return {condition.builder(), condition.builder().add(Op::Where, {condition, yes, no})};
}

/// An i64 scalar.
inline Term sizeOf(Builder& b, Value* x, int64_t axis) { return {b, b.sizeOf(x, axis)}; }
/// 0, 1, ..., count - 1 as i64: a constant of any length if `count` is one.
Term positions(const Term& count);
/// The vector `line` with the unit axes that make it broadcast along `axis` of `rank` axes.
Term along(const Term& line, int axis, int rank);
/// `sizes` are i64 scalars and vectors, in which 0 means 0.
Value* reshapeTo(Builder& b, Value* x, const Values& sizes);

}  // namespace cellfuse::tflite_writer
