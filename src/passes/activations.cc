#include "passes/rules.h"
#include "rewrite/spelled_activation.h"

// An activation that is written out in primitives becomes one operator, if that is exact. The
// normal form of cells reads the others, and the scales and offsets around them.

namespace cellfuse::passes {
namespace {

Value* applied(Builder& b, const SpelledActivation& f) {
  const auto number = [&](double value) { return b.scalar(DType::F32, value); };
  if (f.alpha) return b.add(f.op, {f.x}, {{"alpha", static_cast<float>(*f.alpha)}});
  if (f.op != Op::Clip) return b.add(f.op, {f.x});
  if (std::isinf(f.low)) return b.add(Op::Min, {f.x, number(f.high)});
  if (std::isinf(f.high)) return b.add(Op::Max, {f.x, number(f.low)});
  return b.add(Op::Clip, {f.x, number(f.low), number(f.high)});
}

// Runtimes have all of these for float32 only.
template <Op kOp>
Result<Patch> fold(Node& root) {
  const std::optional<SpelledActivation> f = spelledActivationOf(root);
  if (!f || f->op != kOp || !f->isExact || f->x->dtype() != DType::F32) return noMatch();
  CF_ASSERT(f->inner == 1 && f->scale == 1);
  const bool isLoneBound = kOp == Op::Clip && std::isinf(f->high - f->low);
  if ((isLoneBound && !root.is(Op::Where)) || showsSignOfZero(root.result())) return noMatch();
  Patch patch(root);
  patch.replace(root.result(), applied(patch, *f));
  return patch;
}

constexpr Rule kActivationRules[] = {
    {"fold-softsign", on<Op::Div, Op::Mul>, fold<Op::Softsign>},
    {"fold-clip", on<Op::Min, Op::Max, Op::Relu, Op::Clip, Op::Where>, fold<Op::Clip>},
    {"fold-relu", on<Op::Max, Op::Where>, fold<Op::Relu>},
    {"fold-leaky-relu", on<Op::Max, Op::Where, Op::PRelu, Op::Sub>, fold<Op::LeakyRelu>},
    {"fold-elu", on<Op::Where>, fold<Op::Elu>},
};

}  // namespace

std::span<const Rule> activationRules() { return kActivationRules; }

}  // namespace cellfuse::passes
