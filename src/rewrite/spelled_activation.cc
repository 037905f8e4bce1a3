#include "rewrite/spelled_activation.h"

#include <algorithm>

#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/pattern.h"

namespace cellfuse {
namespace {

using namespace pattern;
using Spelled = std::optional<SpelledActivation>;

Pattern Negated(Capture& x) { return Either(Neg(x), Mul(x, Is(-1)), Sub(Is(0), x)); }

// `positive` for x > 0, else `negative`. Both agree at 0, so it may fall on either side.
Pattern BySign(Capture& x, const Pattern& positive, const Pattern& negative) {
  const Pattern above = Either(Greater(x, Is(0)), GreaterOrEqual(x, Is(0)), Less(Is(0), x));
  const Pattern below = Either(Less(x, Is(0)), LessOrEqual(x, Is(0)), Greater(Is(0), x));
  return Either(Where(above, positive, negative), Where(below, negative, positive));
}

// A runtime's Sigmoid has a small absolute error, where these have a small relative one.
Spelled sigmoidOf(const Node& root) {
  Capture x;
  Scalar scale;
  const Pattern divisor = Add(Exp(x), Is(1));
  if (match(root, Div(Exp(x), divisor))) return {{.op = Op::Sigmoid, .x = *x}};
  if (!match(root, Either(Reciprocal(divisor), Pow(divisor, Is(-1)), Div(scale, divisor))))
    return std::nullopt;
  return {{.op = Op::Sigmoid, .x = *x, .inner = -1, .scale = scale.isBound() ? *scale : 1}};
}

// These give NaN where the exponentials overflow.
Spelled tanhOf(const Node& root) {
  Capture x;
  const Pattern up = Exp(x);
  const Pattern down = Exp(Negated(x));
  if (match(root, Either(Div(Sub(up, down), Add(up, down)), Div(Sinh(x), Cosh(x)))))
    return {{.op = Op::Tanh, .x = *x}};
  if (match(root, Div(Sub(up, Is(1)), Add(up, Is(1)))))
    return {{.op = Op::Tanh, .x = *x, .inner = 0.5}};
  if (!match(root, Div(Sub(Is(1), up), Add(up, Is(1))))) return std::nullopt;
  return {{.op = Op::Tanh, .x = *x, .inner = -0.5}};
}

Spelled softsignOf(const Node& root) {
  Capture x;
  const Pattern divisor = Add(Abs(x), Is(1));
  if (!match(root, Either(Div(x, divisor), Mul(x, Reciprocal(divisor))))) return std::nullopt;
  return {{.op = Op::Softsign, .x = *x, .isExact = true}};
}

// These give infinity where the exponential overflows.
Spelled softplusOf(const Node& root) {
  Capture x;
  if (!match(root, Either(Log(Add(Exp(x), Is(1))), Log1p(Exp(x))))) return std::nullopt;
  return {{.op = Op::Softplus, .x = *x}};
}

Spelled leakyReluOf(const Node& root) {
  Capture x;
  Scalar slope;
  if (!match(root, Either(Max(x, Mul(x, slope)), BySign(x, x, Mul(x, slope)), PRelu(x, slope),
                          Sub(Relu(x), Mul(Relu(Negated(x)), slope)))) ||
      (root.is(Op::Max) && *slope > 1))
    return std::nullopt;
  // Max(x, 0 * x) is NaN for an infinite x.
  const bool isExact = !root.is(Op::Max) || *slope != 0;
  return {{.op = Op::LeakyRelu, .x = *x, .isExact = isExact, .alpha = *slope}};
}

Spelled eluOf(const Node& root) {
  Capture x, elu, precise;
  Scalar alpha;
  const Pattern curve =
      Either(Sub(Exp(x), Is(1)), Add(Exp(x), Is(-1)), Bind(precise, Expm1(x)), Bind(elu, Elu(x)));
  if (!match(root, BySign(x, x, Either(curve, Mul(curve, alpha))))) return std::nullopt;
  const double own = *elu ? op::Activation(*elu->producer()).alpha() : 1;
  // A runtime's Elu subtracts 1 from the exponential, and so loses what Expm1 keeps.
  return {{.op = Op::Elu,
           .x = *x,
           .isExact = !*precise,
           .alpha = own * (alpha.isBound() ? *alpha : 1)}};
}

// The select gives 0 for NaN and the product gives NaN, and runtimes differ in which they compute.
Spelled thresholdedReluOf(const Node& root) {
  Capture x;
  Scalar threshold;
  const Pattern above = Either(Greater(x, threshold), Less(threshold, x));
  if (!match(root, Either(Where(above, x, Is(0)), Mul(x, Cast(above))))) return std::nullopt;
  if (*threshold == 0) return {{.op = Op::Relu, .x = *x}};
  return {{.op = Op::ThresholdedRelu, .x = *x, .alpha = *threshold}};
}

Spelled boundedBy(Value* x, double bound, bool isUpper, bool isExact) {
  if (!std::isfinite(bound)) return std::nullopt;
  SpelledActivation clip{.op = Op::Clip, .x = x, .isExact = isExact};
  (isUpper ? clip.high : clip.low) = bound;
  return clip;
}

// Where(x < bound, x, bound), and the like. A NaN fails the test, and so gets the last operand.
Spelled selectedBoundOf(const Node& root) {
  Capture a, b;
  const Pattern below = Either(Less(a, b), LessOrEqual(a, b), Greater(b, a), GreaterOrEqual(b, a));
  const bool takesSmaller = static_cast<bool>(match(root, Where(below, a, b)));
  if (!takesSmaller && !match(root, Where(below, b, a))) return std::nullopt;
  Value* x = constantScalar(*a) ? *b : *a;
  const double bound = constantScalar(x == *a ? *b : *a).value_or(NAN);
  return boundedBy(x, bound, takesSmaller, op::Where(root).ifFalse() == x);
}

Spelled oneBoundOf(const Node& root) {
  Capture x;
  Scalar bound;
  if (root.is(Op::Relu)) return boundedBy(root.operand(0), 0, false, true);
  if (match(root, Either(Min(x, bound), Max(x, bound))))
    return boundedBy(*x, *bound, root.is(Op::Min), true);
  // A Clip's missing bound is the largest finite number, which an infinity then becomes.
  if (match(root, Either(Clip(x, bound, Absent()), Clip(x, Absent(), bound))))
    return boundedBy(*x, *bound, !root.operand(1), false);
  // Equal constants need not be one value, as they may differ in rank.
  if (match(root,
            Where(Either(Less(x, Is(0)), LessOrEqual(x, Is(0)), Greater(Is(0), x)), Is(0), x)))
    return boundedBy(*x, 0, false, true);
  if (match(root, BySign(x, x, Is(0)))) return boundedBy(*x, 0, false, false);
  return selectedBoundOf(root);
}

Spelled clipOf(const Node& root) {
  Spelled outer = oneBoundOf(root);
  if (!outer) return std::nullopt;
  const Node* before = outer->x->producer();
  const Spelled inner = before ? oneBoundOf(*before) : std::nullopt;
  if (inner && std::isfinite(inner->low) != std::isfinite(outer->low)) {
    const double low = std::max(inner->low, outer->low);
    const double high = std::min(inner->high, outer->high);
    // The other bound hides what a Clip's missing one does.
    const bool isExact =
        (inner->isExact || before->is(Op::Clip)) && (outer->isExact || root.is(Op::Clip));
    if (low < high && haveSameShape(inner->x, outer->x))
      return {{.op = Op::Clip, .x = inner->x, .isExact = isExact, .low = low, .high = high}};
  }
  if (root.is(Op::Relu) || root.is(Op::Clip)) return std::nullopt;
  if (outer->low == 0) outer->op = Op::Relu;
  return outer;
}

// Building the patterns takes far longer than this, and most arithmetic is no activation.
bool mayEndActivation(const Node& root) {
  using enum Op;
  const auto follows = [&](std::initializer_list<Op> ops) {
    return std::ranges::any_of(root.operands(), [&](const Value* operand) {
      return operand && operand->producer() && std::ranges::count(ops, operand->producer()->op());
    });
  };
  const Op op = root.op();
  if (op == Mul) return follows({Cast, Reciprocal});
  if (op == Sub) return follows({Relu});
  if (op == Where) return follows({Greater, GreaterOrEqual, Less, LessOrEqual});
  return op == Clip || op == Div || op == Log || op == Log1p || op == Max || op == Min ||
         op == Pow || op == PRelu || op == Reciprocal || op == Relu;
}

}  // namespace

std::optional<SpelledActivation> spelledActivationOf(const Node& root) {
  if (!mayEndActivation(root) || !isFloat(root.result()->dtype())) return std::nullopt;
  for (const auto read :
       {clipOf, leakyReluOf, eluOf, thresholdedReluOf, softsignOf, sigmoidOf, tanhOf, softplusOf}) {
    const Spelled found = read(root);
    if (found && found->x->dtype() == root.result()->dtype() &&
        haveSameShape(found->x, root.result()) && std::isfinite(found->scale) &&
        std::isfinite(static_cast<float>(found->alpha.value_or(0))))
      return found;
  }
  return std::nullopt;
}

}  // namespace cellfuse
