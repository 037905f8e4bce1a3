#include <algorithm>
#include <ranges>

#include "ir/cell.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "passes/rules.h"
#include "rewrite/pattern.h"

// A blend by a mask of 0 and 1 is a select, but for one thing: a NaN or an infinity on the side
// that the mask turns off spoils the blend. So it is rewritten only where it masks the step of a
// recurrent layer, which can be fused no other way.

namespace cellfuse::passes {
namespace {

using namespace pattern;

// The nearest products and cells that a value is computed from.
std::vector<const Node*> productsBehind(const Value* value) {
  constexpr size_t kMostValues = 200;
  std::vector<const Node*> products;
  std::vector<const Value*> reached{value};
  for (size_t next = 0; next < reached.size() && reached.size() < kMostValues; ++next) {
    const Node* node = reached[next]->producer();
    if (!node || node->parent() != value->region()) continue;
    if (isProduct(node->op()) || isCell(node->op())) {
      products.push_back(node);
      continue;
    }
    for (const Value* operand : node->operands())
      if (operand && isFloat(operand->dtype()) && std::ranges::count(reached, operand) == 0)
        reached.push_back(operand);
  }
  return products;
}

// Whether `product` reads what an earlier use of `weights` helped to compute, through one more
// product at most.
bool followsUseOf(const Value* weights, const Node& product, int productsBetween = 1) {
  const auto leadsThere = [&](const Node* earlier) {
    return std::ranges::count(earlier->operands(), weights) > 0 ||
           (productsBetween > 0 && followsUseOf(weights, *earlier, productsBetween - 1));
  };
  return std::ranges::any_of(product.operands(), [&](const Value* operand) {
    return operand && std::ranges::any_of(productsBehind(operand), leadsThere);
  });
}

// The steps of an unrolled layer apply the same weights, one after the other.
bool isRepeated(const Node* product) {
  constexpr size_t kEnoughSteps = 4;
  return std::ranges::any_of(product->operands(), [&](const Value* weights) {
    if (!weights || !weights->constant() || weights->rank() < 2) return false;
    const auto isLaterStep = [&](const Use& use) {
      return (isProduct(use.user->op()) || isCell(use.user->op())) &&
             followsUseOf(weights, *use.user);
    };
    return std::ranges::any_of(weights->uses() | std::views::take(kEnoughSteps), isLaterStep);
  });
}

bool isPieceOfInput(Value* value) {
  const Node* node = beforeReshapes(value)->producer();
  return !node || ((node->is(Op::Gather) || node->is(Op::Slice) || node->is(Op::Split)) &&
                   beforeReshapes(node->operand(0))->isArgument());
}

// One step of an RNN whose state comes in as an input. Gated steps fuse without their mask.
bool endsLoneStep(const Value* taken, Value* kept) {
  const std::vector<const Node*> products = productsBehind(taken);
  const auto readsStateAndInput = [&](const Node* product) {
    const Node* concat = product->operand(0)->producer(Op::Concat);
    return concat ? std::ranges::count(concat->operands(), kept) > 0
                  : product->operand(0) == kept && products.size() > 1;
  };
  return taken->producer() && Activation::named(nameOf(taken->producer()->op())) &&
         isPieceOfInput(kept) && std::ranges::any_of(products, readsStateAndInput);
}

bool masksStep(const Node& blend, const Value* taken, Value* kept) {
  const std::vector<const Node*> products = productsBehind(blend.result());
  if (products.empty()) return false;
  // A first step from a state of zeros may have lost its product, but the next step keeps it.
  const auto isNextStep = [](const Use& use) {
    return use.user->is(Op::Where) &&
           std::ranges::any_of(productsBehind(use.user->result()), isRepeated);
  };
  return enclosingLoop(blend) || std::ranges::any_of(products, isRepeated) ||
         endsLoneStep(taken, kept) || std::ranges::any_of(blend.result()->uses(), isNextStep);
}

// m * a + (1 - m) * b  =>  Where(m, a, b), if m is 0 or 1.
Result<Patch> selectInsteadOfBlend(Node& root) {
  Capture m, a, b, flag;
  const Pattern mask = Bind(m, Satisfies(isZeroOrOne));
  CF_TRY(match(root, Either(Add(Mul(mask, a), Mul(Either(Sub(Is(1), m), Add(Neg(m), Is(1))), b)),
                            Add(b, Mul(mask, Sub(a, b))),
                            Add(Mul(Bind(m, Cast(flag)), a), Mul(Cast(Not(flag)), b)))));
  if (root.result()->dtype() != DType::F32 || m->rank() > root.result()->rank() ||
      !masksStep(root, *a, *b))
    return noMatch();
  Patch patch(root);
  Value* select = patch.add(Op::Where, {patch.cast(*m, DType::Bool), *a, *b});
  if (select->rank() != root.result()->rank()) return noMatch();
  patch.replace(root.result(), select);
  return patch;
}

constexpr Rule kBlendRules[] = {{"select-instead-of-blend", on<Op::Add>, selectInsteadOfBlend}};

}  // namespace

std::span<const Rule> blendRules() { return kBlendRules; }

}  // namespace cellfuse::passes
