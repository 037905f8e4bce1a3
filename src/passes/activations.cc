#include <algorithm>

#include "ir/query.h"
#include "passes/rules.h"
#include "rewrite/pattern.h"

// Activations that are written out in primitives become one operator. Scales and offsets around
// them are left to the normal form of cells.

namespace cellfuse::passes {
namespace {

using namespace pattern;

// A runtime's Sigmoid is accurate to a small absolute error, which is enough for a gate but not for
// a logarithm or a divisor. The primitives that spell it are relatively accurate.
bool needsSmallValues(const Value* value, int depth = 4) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    const Node& user = *use.user;
    if (user.is(Op::Log) || user.is(Op::Pow) || user.is(Op::Reciprocal) || user.is(Op::Sqrt))
      return true;
    if (user.is(Op::Div) && use.operand == 1) return true;
    const bool passesOn =
        isReshape(user.op()) || user.is(Op::Transpose) || user.is(Op::Clip) || user.is(Op::Max) ||
        (isElementwise(user.op()) && constantScalar(user.operand(use.operand == 0 ? 1 : 0)));
    return passesOn && depth > 0 && needsSmallValues(user.result(), depth - 1);
  });
}

// scale * op(inner * x). Runtimes have all of these for float32 only.
Result<Patch> activate(Node& root, Op op, Value* x, Attributes attrs = {}, double inner = 1,
                       double scale = 1) {
  if (x->dtype() != DType::F32 || !haveSameShape(x, root.result())) return noMatch();
  Patch patch(root);
  const auto times = [&](Value* value, double factor) {
    if (factor == -1) return patch.add(Op::Neg, {value});
    return factor == 1 ? value : patch.add(Op::Mul, {value, patch.scalar(DType::F32, factor)});
  };
  patch.replace(root.result(), times(patch.add(op, {times(x, inner)}, std::move(attrs)), scale));
  return patch;
}

Attributes alphaOf(double alpha) { return {{"alpha", static_cast<float>(alpha)}}; }

Pattern Negated(Capture& x) { return Either(Neg(x), Mul(x, Is(-1)), Sub(Is(0), x)); }

Result<Patch> foldSigmoid(Node& root) {
  Capture x;
  Scalar scale;
  if (needsSmallValues(root.result())) return noMatch();
  const Pattern onePlusExp = Add(Exp(x), Is(1));
  if (match(root, Div(Exp(x), onePlusExp))) return activate(root, Op::Sigmoid, *x);
  CF_TRY(
      match(root, Either(Reciprocal(onePlusExp), Pow(onePlusExp, Is(-1)), Div(scale, onePlusExp))));
  return activate(root, Op::Sigmoid, *x, {}, -1, scale.isBound() ? *scale : 1);
}

Result<Patch> foldTanh(Node& root) {
  Capture x;
  const Pattern up = Exp(x);
  const Pattern down = Exp(Negated(x));
  if (match(root, Either(Div(Sub(up, down), Add(up, down)), Div(Sinh(x), Cosh(x)))))
    return activate(root, Op::Tanh, *x);
  if (match(root, Div(Sub(up, Is(1)), Add(up, Is(1)))))
    return activate(root, Op::Tanh, *x, {}, 0.5);
  CF_TRY(match(root, Div(Sub(Is(1), up), Add(up, Is(1)))));
  return activate(root, Op::Tanh, *x, {}, -0.5);
}

Result<Patch> foldSoftsign(Node& root) {
  Capture x;
  const Pattern divisor = Add(Abs(x), Is(1));
  CF_TRY(match(root, Either(Div(x, divisor), Mul(x, Reciprocal(divisor)))));
  return activate(root, Op::Softsign, *x);
}

Result<Patch> foldSoftplus(Node& root) {
  Capture x;
  CF_TRY(match(root, Either(Log(Add(Exp(x), Is(1))), Log1p(Exp(x)))));
  return activate(root, Op::Softplus, *x);
}

// `positive` for x > 0, else `negative`. Both agree at 0, so it may fall on either side.
Pattern BySign(Capture& x, const Pattern& positive, const Pattern& negative) {
  const Pattern above = Either(Greater(x, Is(0)), GreaterOrEqual(x, Is(0)), Less(Is(0), x));
  const Pattern below = Either(Less(x, Is(0)), LessOrEqual(x, Is(0)), Greater(Is(0), x));
  return Either(Where(above, positive, negative), Where(below, negative, positive));
}

Result<Patch> foldRelu(Node& root) {
  Capture x;
  CF_TRY(match(root, Either(Max(x, Is(0)), Clip(x, Is(0), Absent()), BySign(x, x, Is(0)))));
  return activate(root, Op::Relu, *x);
}

Result<Patch> foldLeakyRelu(Node& root) {
  Capture x;
  Scalar slope;
  CF_TRY(match(root, Either(Max(x, Mul(x, slope)), BySign(x, x, Mul(x, slope)), PRelu(x, slope),
                            Sub(Relu(x), Mul(Relu(Negated(x)), slope)))));
  if (root.is(Op::Max) && *slope > 1) return noMatch();
  return activate(root, Op::LeakyRelu, *x, alphaOf(*slope));
}

Result<Patch> foldElu(Node& root) {
  Capture x;
  Scalar alpha;
  Capture elu;
  const Pattern curve =
      Either(Sub(Exp(x), Is(1)), Add(Exp(x), Is(-1)), Expm1(x), Bind(elu, Elu(x)));
  CF_TRY(match(root, BySign(x, x, Either(curve, Mul(curve, alpha)))));
  const double inner = *elu ? elu->producer()->attrs().getFloat("alpha", 1) : 1;
  return activate(root, Op::Elu, *x, alphaOf(inner * (alpha.isBound() ? *alpha : 1)));
}

Result<Patch> foldThresholdedRelu(Node& root) {
  Capture x;
  Scalar threshold;
  const Pattern above = Either(Greater(x, threshold), Less(threshold, x));
  CF_TRY(match(root, Either(Where(above, x, Is(0)), Mul(x, Cast(above)))));
  return activate(root, Op::ThresholdedRelu, *x, alphaOf(*threshold));
}

// Where(x < bound, x, bound)  =>  Min(x, bound), and the like.
Result<Patch> foldBound(Node& root) {
  Capture a, b;
  const Pattern below = Either(Less(a, b), LessOrEqual(a, b), Greater(b, a), GreaterOrEqual(b, a));
  const bool takesSmaller = static_cast<bool>(match(root, Where(below, a, b)));
  if (!takesSmaller) CF_TRY(match(root, Where(below, b, a)));
  if (a->dtype() != DType::F32 || (!constantScalar(*a) && !constantScalar(*b))) return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.add(takesSmaller ? Op::Min : Op::Max, {*a, *b}));
  return patch;
}

Result<Patch> foldClip(Node& root) {
  Capture x;
  Scalar low, high;
  const Pattern capped = Either(Min(x, high), Clip(x, Absent(), high));
  CF_TRY(match(root,
               Either(Min(Max(x, low), high), Max(capped, low), Min(Relu(x), high), Relu(capped))));
  const double lowest = low.isBound() ? *low : 0;
  if (x->dtype() != DType::F32 || !haveSameShape(*x, root.result()) || !(lowest <= *high))
    return noMatch();
  Patch patch(root);
  patch.replace(root.result(), patch.add(Op::Clip, {*x, patch.scalar(DType::F32, lowest),
                                                    patch.scalar(DType::F32, *high)}));
  return patch;
}

constexpr Rule kRules[] = {
    {"fold-sigmoid", on<Op::Div, Op::Reciprocal, Op::Pow>, foldSigmoid},
    {"fold-tanh", on<Op::Div>, foldTanh},
    {"fold-softsign", on<Op::Div, Op::Mul>, foldSoftsign},
    {"fold-softplus", on<Op::Log, Op::Log1p>, foldSoftplus},
    {"fold-clip", on<Op::Min, Op::Max, Op::Relu>, foldClip},
    {"fold-relu", on<Op::Max, Op::Clip, Op::Where>, foldRelu},
    {"fold-leaky-relu", on<Op::Max, Op::Where, Op::PRelu, Op::Sub>, foldLeakyRelu},
    {"fold-elu", on<Op::Where>, foldElu},
    {"fold-thresholded-relu", on<Op::Where, Op::Mul>, foldThresholdedRelu},
    {"fold-bound", on<Op::Where>, foldBound},
};

}  // namespace

std::span<const Rule> activationRules() { return kRules; }

}  // namespace cellfuse::passes
