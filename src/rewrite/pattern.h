#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.h"

// Declarative patterns for small local identities. Cells are recognised by their equations instead.
//
//   using namespace pattern;
//   Capture x;
//   Scalar slope;
//   CF_TRY(match(root, Either(Max(x, Mul(x, slope)), Where(Greater(x, Is(0)), x, Mul(x, slope)))));
//
// Commutative operators match either order. The search backtracks, so a capture that is used twice
// always means one value.

namespace cellfuse::pattern {

/// Tries `value` (null for an absent operand), and calls `rest` for each way in which it matches
/// until that returns true.
using Continuation = std::function<bool()>;
using Matcher = std::function<bool(Value* value, const Continuation& rest)>;

/// Binds any value that is present.
class Capture {
 public:
  Value* operator*() const { return value_; }
  Value* operator->() const { return value_; }

 private:
  friend class Pattern;
  Value* value_ = nullptr;
};

/// Binds the number in a constant of one element.
class Scalar {
 public:
  double operator*() const { return number_; }
  /// False if it is only in an alternative that was not taken.
  bool isBound() const { return bound_; }

 private:
  friend class Pattern;
  double number_ = 0;
  bool bound_ = false;
};

class Pattern {
 public:
  explicit Pattern(Matcher matcher);
  Pattern(Capture& capture);
  Pattern(Scalar& scalar);
  /// Exactly this value.
  Pattern(const Value* value);

  bool operator()(Value* value, const Continuation& rest) const { return (*matcher_)(value, rest); }

 private:
  // Shared, since a pattern is copied into each one that is built of it.
  std::shared_ptr<const Matcher> matcher_;
};

/// The first result of an `op` with these operands; operands past the node's last count as absent.
Pattern Apply(Op op, std::vector<Pattern> operands);
/// Anything, even an absent operand.
Pattern Any();
Pattern Absent();
/// A constant of one element that equals `number`, up to the rounding of a float.
Pattern Is(double number);
Pattern Satisfies(std::function<bool(const Value*)> predicate);
Pattern OneOf(std::vector<Pattern> alternatives);
/// Matches `pattern`, and binds the value that it matched.
Pattern Bind(Capture& capture, Pattern pattern);

template <class... Patterns>
Pattern Either(Patterns&&... alternatives) {
  return OneOf({Pattern(alternatives)...});
}

template <Op kOp>
struct OpPattern {
  template <class... Patterns>
  Pattern operator()(Patterns&&... operands) const {
    return Apply(kOp, {Pattern(operands)...});
  }
};

// Add(a, b), Sigmoid(x), ... for every ONNX operator. Shape hides the class of that name here.
#define CF_OP(name) inline constexpr OpPattern<Op::name> name;
#include "ir/onnx_ops.inc"
#undef CF_OP
inline constexpr OpPattern<Op::Flip> Flip;

/// On success the captures are bound.
bool matches(Value* value, const Pattern& pattern);
/// Matches the root's first result; noMatch() otherwise.
Status match(const Node& root, const Pattern& pattern);

}  // namespace cellfuse::pattern
