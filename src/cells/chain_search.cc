#include <algorithm>
#include <ranges>

#include "cells/chain.h"
#include "cells/cone.h"

// Guesses which values are the states of a step.

namespace cellfuse::cells {
namespace {

// What a gate may be scaling, from outside the cone.
Values cellStateCandidates(const Cone& cone) {
  constexpr size_t kMostCandidates = 12;
  Values candidates;
  for (const Node* node : cone.nodes) {
    if (!node->is(Op::Mul) && !node->is(Op::LstmCell)) continue;
    Value* other = node->is(Op::LstmCell) ? node->operand(3)
                                          : node->operand(cone.has(node->operand(0)) ? 1 : 0);
    if (!other || cone.has(other) || (other->constant() && other->rank() < 2)) continue;
    for (Value* origin : originsOf(other))
      if (std::ranges::count(candidates, origin) == 0 && candidates.size() < kMostCandidates)
        candidates.push_back(origin);
  }
  return candidates;
}

// Tries one value as the hidden state.
class Search {
 public:
  // Every partial sum looks like a linear RNN's step, so those are tried only for repeated weights.
  Search(const Region& region, Extras extras, bool isRepeated)
      : region_(region), extras_(extras), isRepeated_(isRepeated) {}

  void tryState(const Rows& h) {
    const Cone cone(region_, {h.value}, extras_);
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
    const bool isOnlyAGate =
        best_ && best_->links.size() == 1 && best_->equations.kind == CellKind::Rnn;
    if (best_ && !(isOnlyAGate && refusal_)) return *best_;
    return refusal_.value_or(noMatch());
  }

 private:
  void tryStates(const Rows& h, const Rows& c) {
    const Cone cone(region_, {h.value, c.value}, extras_);
    Atoms atoms;
    NormalForm form(atoms, cone.predicate(), extras_);
    form.bind(h, atoms.leaf(kHiddenState, h.width()));
    form.bind(c, atoms.leaf(kCellState, c.width()));
    for (const Rows& cNext : cone.results(c.width())) {
      const Result<Expr> update = form.of(cNext);
      if (!update) continue;
      if (const Status status = matchCellUpdate(atoms, *update, extras_); !status) {
        if (status.error().reason == Reason::CellClip) note(status.error());
        continue;
      }
      for (const Rows& hNext : cone.results(h.width())) {
        const Result<Expr> output = form.of(hNext);
        if (output && matchLstm(atoms, *output, *update, extras_)) tryStep({h, c, hNext, cNext});
      }
    }
  }

  void tryStep(const Step& step) {
    Result<Chain> chain = growChain(region_, step, extras_);
    // Every gate looks like a lone RNN step.
    const auto worthOf = [](const Chain& c) {
      return std::pair(c.links.size(), c.equations.kind != CellKind::Rnn);
    };
    if (chain && (!best_ || worthOf(*chain) > worthOf(*best_))) best_ = *std::move(chain);
  }

  void note(const Refusal& refusal) {
    if (refusal.reason == Reason::CellClip || refusal.reason == Reason::VariableWeights)
      keepTelling(refusal_, refusal);
  }

  const Region& region_;
  Extras extras_;
  bool isRepeated_;
  std::optional<Chain> best_;
  std::optional<Refusal> refusal_;
};

}  // namespace

Result<Chain> chainFrom(const Node& product, Extras extras) {
  const auto isSharedMatrix = [](const Value* v) {
    return v && v->constant() && v->rank() >= 2 && v->uses().size() > 1;
  };
  Search search(*product.parent(), extras,
                isSharedMatrix(product.operand(0)) || isSharedMatrix(product.operand(1)));
  Values operands;
  if (isCell(product.op())) {
    operands = {product.operand(2)};
  } else if (product.operandCount() >= 2 && product.operand(1)->constant()) {
    operands = {product.operand(0)};
  } else if (product.operand(0)->constant()) {
    operands = {product.operand(1)};
  }
  std::erase(operands, nullptr);
  for (Value* operand : operands)
    for (Value* origin : originsOf(operand))
      for (const Rows& h : rowChoices(origin)) search.tryState(h);
  return search.result();
}

}  // namespace cellfuse::cells
