#include "cells/match/layer_norm.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace cellfuse::cells {
namespace {

const Atom* findAtom(const Expr& expr, Atom::Kind kind) {
  const std::vector<const Atom*> atoms = expr.atoms();
  const auto found = std::ranges::find(atoms, kind, &Atom::kind);
  return found == atoms.end() ? nullptr : *found;
}

std::optional<double> numberOf(const std::optional<Expr>& expr) {
  return expr && expr->isConstant() ? uniformOf(expr->constantTerm()) : std::nullopt;
}

// expr = factor * (variance(sum) + epsilon). The factor is above 1 for an unbiased variance.
struct Spread {
  double factor;
  double epsilon;
};

std::optional<Spread> spreadOf(Atoms& atoms, const Expr& expr, const Expr& sum, const Expr& mean) {
  const Expr centred = sum - mean;
  const double offset = uniformOf(expr.constantTerm()).value_or(0);
  for (const Expr& variance :
       {atoms.mean(centred * centred, sum.width), atoms.mean(sum * sum, sum.width) - mean * mean}) {
    const std::optional<double> factor = numberOf(divide(expr + -offset, variance));
    if (factor && *factor > 0 && offset > 0) return Spread{*factor, offset / *factor};
  }
  return std::nullopt;
}

}  // namespace

Normalized withoutLayerNorm(Atoms& atoms, const Expr& argument) {
  const Atom* root = findAtom(argument, Atom::Kind::InverseRoot);
  if (!root) return {argument};
  const Expr scaled = coefficientOf(argument, root);
  const Expr bias = argument - scaled * Expr::of(root);
  const Atom* mean = findAtom(scaled, Atom::Kind::Mean);
  if (!bias.isConstant() || !mean || mean->argument.width != argument.width) return {argument};
  const Expr& sum = mean->argument;
  const Expr scale = coefficientOf(scaled, mean) * -1;
  const std::optional<Spread> spread = spreadOf(atoms, root->argument, sum, Expr::of(mean));
  if (!spread || !scale.isConstant() || !(scaled - scale * (sum - Expr::of(mean))).terms.empty())
    return {argument};
  // One sign for the scale, so that coupled gates differ in their sums, as they do without it.
  const double sign = scale.constantTerm().front() < 0 ? -1 : 1;
  return {
      sum * (sign * std::sqrt(CellSpec::kLayerNormEpsilon / spread->epsilon)),
      LayerNorm{(scale * (sign / std::sqrt(spread->factor))).constantTerm(), bias.constantTerm()}};
}

Status checkNorms(const Expr& expr, std::optional<int64_t> gateWidth) {
  std::vector<const Atom*> pending = expr.atoms();
  std::unordered_set<const Atom*> seen;
  while (!pending.empty()) {
    const Atom* atom = pending.back();
    pending.pop_back();
    if (!seen.insert(atom).second) continue;
    const Expr& argument = atom->argument;
    if (atom->kind == Atom::Kind::Mean &&
        (argument.width != gateWidth || findAtom(argument, Atom::Kind::Activation)))
      return refuse(Reason::NotACell, {},
                    "the step has a layer normalisation that no fused operator has: only an LSTM's "
                    "four gates can have one, each its own");
    std::ranges::copy(argument.atoms(), std::back_inserter(pending));
  }
  return ok();
}

}  // namespace cellfuse::cells
