#pragma once

#include <concepts>

#include "rewrite/builder.h"

namespace cellfuse {

/// A value with arithmetic on it, so that a formula reads as one. A plain number takes the element
/// type of the other operand.
class Term {
 public:
  Term(Builder& b, Value* value) : b_(&b), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const { return value_; }
  Builder& builder() const { return *b_; }

  Term& operator=(Value* other) { return *this = with(other); }
  /// Another value, for the same Builder.
  Term with(Value* other) const { return {*b_, other}; }
  Term number(double value) const { return with(b_->scalar(value_->dtype(), value)); }
  Term apply(Op op, Attributes attrs = {}) const {
    return with(b_->add(op, {value_}, std::move(attrs)));
  }
  Term apply(Op op, Value* other, Attributes attrs = {}) const {
    return with(b_->add(op, {value_, other}, std::move(attrs)));
  }
  Term apply(Op op, double other) const { return apply(op, number(other)); }
  /// This where `condition` holds, and `otherwise` elsewhere.
  Term keptWhere(Value* condition, Value* otherwise) const {
    return with(b_->add(Op::Where, {condition, value_, otherwise}));
  }
  Term keptWhere(Value* condition, double otherwise) const {
    return keptWhere(condition, number(otherwise));
  }
  Term cast(DType dtype) const { return with(b_->cast(value_, dtype)); }
  Term unsqueeze(const Ints& axes) const { return with(b_->unsqueeze(value_, axes)); }
  Term reduce(Op op, const Ints& axes, bool keepsAxes = true) const {
    return apply(op, b_->ints(axes), {{"keepdims", keepsAxes}});
  }
  Term clip(double low, double high) const {
    return with(b_->add(Op::Clip, {value_, number(low), number(high)}));
  }

 private:
  Builder* b_;
  Value* value_;
};

// Operands are evaluated in an order that is up to the compiler, which only shows in the order of
// independent nodes.
#define CF_TERM_OPERATOR(symbol, op, neutral)                                      \
  Term operator symbol(const Term& x, const std::convertible_to<Value*> auto& y) { \
    return x.apply(op, static_cast<Value*>(y));                                    \
  }                                                                                \
  inline Term operator symbol(const Term& x, double y) {                           \
    return (neutral) ? x : x symbol x.number(y);                                   \
  }                                                                                \
  inline Term operator symbol(double x, const Term& y) { return y.number(x) symbol y; }
CF_TERM_OPERATOR(+, Op::Add, y == 0)
CF_TERM_OPERATOR(-, Op::Sub, y == 0)
CF_TERM_OPERATOR(*, Op::Mul, y == 1)
CF_TERM_OPERATOR(/, Op::Div, y == 1)
CF_TERM_OPERATOR(<, Op::Less, false)
CF_TERM_OPERATOR(>, Op::Greater, false)
#undef CF_TERM_OPERATOR

inline Term operator-(const Term& x) { return x.apply(Op::Neg); }
inline Term atLeast(const Term& x, double bound) { return x.apply(Op::Max, x.number(bound)); }
inline Term atMost(const Term& x, double bound) { return x.apply(Op::Min, x.number(bound)); }
inline Term equal(const Term& x, Value* y) { return x.apply(Op::Equal, y); }

inline Term isZero(const Term& x) { return equal(x, x.number(0)); }

inline Term where(const Term& condition, Value* yes, Value* no) {
  // Runtimes have no Where for bool.
  if (yes->dtype() == DType::Bool)
    return condition.apply(Op::And, yes).apply(Op::Or, condition.apply(Op::Not).apply(Op::And, no));
  return condition.with(yes).keptWhere(condition, no);
}

/// An i64 scalar.
inline Term sizeOf(Builder& b, Value* x, int64_t axis) { return {b, b.sizeOf(x, axis)}; }

}  // namespace cellfuse
