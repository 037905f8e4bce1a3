#include "rewrite/pattern.h"

#include <algorithm>
#include <cmath>

#include "ops/query.h"
#include "ops/traits.h"

namespace cellfuse::pattern {
namespace {

bool matchOperands(const Values& operands, const std::vector<Pattern>& patterns, size_t index,
                   const Continuation& rest) {
  if (index == patterns.size()) return rest();
  return patterns[index](index < operands.size() ? operands[index] : nullptr,
                         [&] { return matchOperands(operands, patterns, index + 1, rest); });
}

}  // namespace

Pattern::Pattern(Matcher matcher) : matcher_(std::make_shared<const Matcher>(std::move(matcher))) {}

Pattern::Pattern(Capture& capture)
    : Pattern([&capture](Value* value, const Continuation& rest) {
        if (!value || capture.value_) return value && capture.value_ == value && rest();
        capture.value_ = value;
        if (rest()) return true;
        capture.value_ = nullptr;
        return false;
      }) {}

Pattern::Pattern(Scalar& scalar)
    : Pattern([&scalar](Value* value, const Continuation& rest) {
        const std::optional<double> number = constantScalar(value);
        if (!number || scalar.bound_) return number == scalar.number_ && rest();
        scalar.number_ = *number;
        scalar.bound_ = true;
        scalar.bound_ = rest();
        return scalar.bound_;
      }) {}

Pattern::Pattern(const Value* value)
    : Pattern(
          [value](Value* other, const Continuation& rest) { return other == value && rest(); }) {}

Pattern Apply(Op op, std::vector<Pattern> operands) {
  return Pattern([op, patterns = std::move(operands)](Value* value, const Continuation& rest) {
    const Node* node = value && value->index() == 0 ? value->producer(op) : nullptr;
    if (!node) return false;
    Values actual = node->operands();
    while (!actual.empty() && !actual.back()) actual.pop_back();
    if (actual.size() > patterns.size()) return false;
    if (matchOperands(actual, patterns, 0, rest)) return true;
    return isCommutative(op) && actual.size() == 2 &&
           matchOperands({actual[1], actual[0]}, patterns, 0, rest);
  });
}

Pattern Any() {
  return Satisfies([](const Value*) { return true; });
}

Pattern Absent() {
  return Satisfies([](const Value* value) { return value == nullptr; });
}

Pattern Is(double number) {
  const bool isRounded = static_cast<float>(number) != number;
  const double tolerance = isRounded ? 0x1p-24 * std::abs(number) : 0;
  return Satisfies([=](const Value* value) {
    const std::optional<double> actual = constantScalar(value);
    return actual && std::abs(*actual - number) <= tolerance;
  });
}

Pattern Satisfies(std::function<bool(const Value*)> predicate) {
  return Pattern([test = std::move(predicate)](Value* value, const Continuation& rest) {
    return test(value) && rest();
  });
}

Pattern OneOf(std::vector<Pattern> alternatives) {
  return Pattern([all = std::move(alternatives)](Value* value, const Continuation& rest) {
    return std::ranges::any_of(all, [&](const Pattern& one) { return one(value, rest); });
  });
}

Pattern Bind(Capture& capture, Pattern pattern) {
  return Pattern([bind = Pattern(capture), inner = std::move(pattern)](Value* value,
                                                                       const Continuation& rest) {
    return inner(value, [&] { return bind(value, rest); });
  });
}

bool matches(Value* value, const Pattern& pattern) {
  return pattern(value, [] { return true; });
}

Status match(const Node& root, const Pattern& pattern) {
  if (root.resultCount() > 0 && matches(root.result(), pattern)) return ok();
  return noMatch();
}

}  // namespace cellfuse::pattern
