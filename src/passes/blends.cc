#include <algorithm>

#include "ir/query.h"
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

// Whether `later` reads what `earlier` helped to compute, through one more product at most.
bool follows(const Node& later, const Node& earlier, int productsBetween = 1) {
  const auto leadsThere = [&](const Node* product) {
    return product == &earlier ||
           (productsBetween > 0 && follows(*product, earlier, productsBetween - 1));
  };
  return std::ranges::any_of(later.operands(), [&](const Value* operand) {
    return operand && std::ranges::any_of(productsBehind(operand), leadsThere);
  });
}

// The steps of an unrolled layer apply the same weights, one after the other.
bool isRepeated(const Node* product) {
  constexpr size_t kManySteps = 8;
  const auto repeats = [&](const Use& use) {
    const Node& other = *use.user;
    return &other != product && (isProduct(other.op()) || isCell(other.op())) &&
           (follows(other, *product) || follows(*product, other));
  };
  return std::ranges::any_of(product->operands(), [&](const Value* operand) {
    return operand && operand->constant() && operand->rank() > 1 &&
           (operand->uses().size() > kManySteps || std::ranges::any_of(operand->uses(), repeats));
  });
}

// One step whose state comes in as an input, and is what a product reads.
bool endsLoneStep(const Node& blend, Value* kept) {
  const auto readsState = [&](const Node* product) {
    const Node* concat = product->operand(0)->producer(Op::Concat);
    return product->operand(0) == kept ||
           (concat && std::ranges::count(concat->operands(), kept) > 0);
  };
  return beforeReshapes(kept)->isArgument() &&
         std::ranges::any_of(productsBehind(blend.result()), readsState);
}

bool endsUnrolledStep(const Node& node) {
  return std::ranges::any_of(productsBehind(node.result()), isRepeated);
}

bool masksStep(const Node& blend, Value* kept) {
  if (productsBehind(blend.result()).empty()) return false;
  // A first step from a state of zeros may have lost its product, but the next step keeps it.
  const auto isNextStep = [](const Use& use) {
    return use.user->is(Op::Where) && endsUnrolledStep(*use.user);
  };
  return enclosingLoop(blend) || endsUnrolledStep(blend) || endsLoneStep(blend, kept) ||
         std::ranges::any_of(blend.result()->uses(), isNextStep);
}

// m * a + (1 - m) * b  =>  Where(m, a, b), if m is 0 or 1.
Result<Patch> selectInsteadOfBlend(Node& root) {
  Capture m, a, b, flag;
  const Pattern mask = Bind(m, Satisfies(isZeroOrOne));
  CF_TRY(match(root, Either(Add(Mul(mask, a), Mul(Either(Sub(Is(1), m), Add(Neg(m), Is(1))), b)),
                            Add(b, Mul(mask, Sub(a, b))),
                            Add(Mul(Bind(m, Cast(flag)), a), Mul(Cast(Not(flag)), b)))));
  if (root.result()->dtype() != DType::F32 || m->rank() > root.result()->rank() ||
      !masksStep(root, *b))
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
