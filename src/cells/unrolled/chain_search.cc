#include <algorithm>
#include <ranges>

#include "cells/unrolled/chain.h"
#include "cells/unrolled/cone.h"
#include "ir/walk.h"
#include "ops/traits.h"

// Guesses which values are the states of a step.

namespace cellfuse::cells {
namespace {

// What a gate may be scaling, from outside the cone.
Values cellStateCandidates(const Cone& cone) {
  constexpr size_t kMostCandidates = 12;
  Values candidates;
  for (const Node* node : cone.nodes) {
    if (!node->is(Op::Mul) && !node->is(Op::LstmCell)) continue;
    Value* other = node->is(Op::LstmCell) ? node->operand(Cell::kC0)
                                          : node->operand(cone.has(node->operand(0)) ? 1 : 0);
    if (!other || cone.has(other) || (other->constant() && other->rank() < 2)) continue;
    for (Value* origin : originsOf(other))
      if (std::ranges::count(candidates, origin) == 0 && candidates.size() < kMostCandidates)
        candidates.push_back(origin);
  }
  return candidates;
}

// No state is cut into that many pieces.
bool isSequence(const Value* value) {
  constexpr int kMostPieces = 32;
  int pieces = 0;
  for (const Use& use : value->uses())
    if (has(use.user->op(), kSelects) && (pieces += use.user->resultCount()) > kMostPieces)
      return true;
  return false;
}

// A plain stack of layers does not, and is spared the algebra.
bool readsAnInput(const Cone& cone) {
  return std::ranges::any_of(cone.nodes, [&](const Node* node) {
    return std::ranges::any_of(node->operands(), [&](const Value* operand) {
      return operand && !operand->constant() && isFloat(operand->dtype()) && !cone.has(operand);
    });
  });
}

// Tries one value as the hidden state.
class Search {
 public:
  // Every partial sum looks like a linear RNN's step, so those are tried only for repeated weights.
  Search(const Region& region, bool isRepeated) : region_(region), isRepeated_(isRepeated) {}

  void tryState(const Rows& h) {
    const Cone cone(region_, {h.value});
    if (cone.isCutOff)
      refusal_ = refuse(Reason::SearchLimit, locationOf(h.value),
                        "more than {} nodes follow from this state within one step, and cellfuse "
                        "searches no further",
                        Cone::kMostNodes);
    if (!readsAnInput(cone)) return;
    for (Value* candidate : cellStateCandidates(cone))
      for (const Rows& c : rowChoices(candidate)) tryStates(h, c);
    if (best_ && best_->equations.kind == CellKind::Lstm) return;
    const auto atoms = std::make_shared<Atoms>();
    NormalForm form(*atoms, cone.predicate());
    form.bind(h, atoms->leaf(kHiddenState, h.width()));
    // Where an activation follows, a sum is that activation's argument and not a state.
    const bool mayBeLinear =
        isRepeated_ && std::ranges::none_of(cone.nodes | std::views::take(24),
                                            [](const Node* node) { return isActivation(*node); });
    // Each partial sum matches, and a linear step has far fewer of them.
    constexpr size_t kMostSums = 16;
    std::vector<Rows> sums;
    for (const Rows& next : cone.results(h.width())) {
      const Result<Expr> expr = form.of(next);
      if (!expr) note(expr.error());
      if (!expr || (expr->isLinear() && !mayBeLinear) || !matchSingleState(*atoms, *expr)) continue;
      if (!expr->isLinear()) {
        tryStep({.h = h, .hNext = next});
      } else if (sums.size() < kMostSums) {
        sums.push_back(next);
      }
    }
    for (const Rows& next : sums) tryStep({.h = h, .hNext = next});
  }

  Result<Chain> result() {
    if (best_ && !(best_->isLoneRnnStep() && refusal_)) return *best_;
    return refusal_.value_or(noMatch());
  }

 private:
  void tryStates(const Rows& h, const Rows& c) {
    const Cone cone(region_, {h.value, c.value});
    Atoms atoms;
    NormalForm form(atoms, cone.predicate());
    form.bind(h, atoms.leaf(kHiddenState, h.width()));
    form.bind(c, atoms.leaf(kCellState, c.width()));
    for (const Rows& cNext : cone.results(c.width())) {
      const Result<Expr> update = form.of(cNext);
      if (!update || !matchCellUpdate(atoms, *update)) continue;

      for (const Rows& hNext : cone.results(h.width())) {
        const Result<Expr> output = form.of(hNext);
        if (output && matchLstm(atoms, *output, *update)) tryStep({h, c, hNext, cNext});
      }
    }
  }

  void tryStep(const Step& step) {
    Result<Chain> chain = growChain(region_, step);

    if (chain && (!best_ || isBetter(*chain, *best_))) best_ = *std::move(chain);
  }

  void note(const Refusal& refusal) {
    if (refusal.reason == Reason::VariableWeights) keepMoreSpecific(refusal_, refusal);
  }

  const Region& region_;
  bool isRepeated_;
  std::optional<Chain> best_;
  std::optional<Refusal> refusal_;
};

}  // namespace

Result<Chain> chainFrom(const Rows& h, const Region& region, bool isRepeated) {
  Search search(region, isRepeated);
  search.tryState(h);
  return search.result();
}

std::vector<Rows> stateCandidatesOf(const Node& product) {
  Values operands;
  if (isCell(product.op())) {
    operands = {product.operand(Cell::kH0)};
  } else if (product.operandCount() >= 2 && product.operand(1)->constant()) {
    operands = {product.operand(0)};
  } else if (product.operand(0)->constant()) {
    operands = {product.operand(1)};
  }
  std::erase(operands, nullptr);
  std::vector<Rows> candidates;
  for (Value* operand : operands)
    for (Value* origin : originsOf(operand))
      if (origin == operand || !isSequence(origin))
        std::ranges::copy(rowChoices(origin), std::back_inserter(candidates));
  return candidates;
}

}  // namespace cellfuse::cells
