#include "cells/match/equations.h"

#include <algorithm>

#include "cells/match/activation_fit.h"

namespace cellfuse::cells {
namespace {

Refusal differs(std::string_view what) { return refuse(Reason::NotACell, {}, "{}", what); }

Refusal lacksActivation(std::string_view what, const Expr& expr) {
  const std::vector<const Atom*> atoms = expr.atoms();
  if (atoms.size() != 1 || atoms[0]->kind != Atom::Kind::Activation)
    return differs(fmt::format("{} is not one activation of an affine map", what));
  return refuse(Reason::Activation, atoms[0]->loc,
                "{} has an activation, or a scale on it, that no fused operator has there", what);
}

const Atom* stateAtom(Atoms& atoms, int role, int64_t width) {
  return atoms.leaf(role, width).terms.front().factors.front();
}

// The ways to write `expr` as a product of two polynomials that share no atom.
std::vector<std::pair<Expr, Expr>> factorizationsOf(const Expr& expr) {
  std::vector<std::pair<Expr, Expr>> all;
  for (const Atom* atom : expr.atoms()) {
    Expr second = coefficientOf(expr, atom);
    const std::optional<Expr> first = second.isConstant() ? std::nullopt : divide(expr, second);
    if (!first) continue;
    // In this order the second factor has no scale of its own, which is the plainest.
    all.emplace_back(second, *first);
    all.emplace_back(*first, std::move(second));
  }
  return all;
}

// ONNX's `clip` bounds the input of every gate alike.
class GateReader {
 public:
  std::optional<Expr> unclipped(const std::optional<Expr>& argument) {
    if (!argument) return std::nullopt;
    const std::optional<Clipped> clipped = clippedOf(*argument);
    const double bound = clipped ? clipped->bound : 0;
    if (!isClose(bound, bound_.value_or(bound))) return std::nullopt;
    bound_ = bound;
    return clipped ? clipped->argument : *argument;
  }

  std::optional<float> clip() const {
    return bound_ > 0 ? std::optional(static_cast<float>(bound_.value_or(0))) : std::nullopt;
  }

 private:
  std::optional<double> bound_;
};

bool multipliesState(const Expr& expr) {
  return std::ranges::any_of(expr.atoms(), [](const Atom* atom) {
    return atom->kind == Atom::Kind::Map && mentions(atom->argument, kHiddenState);
  });
}

Result<Equations> finish(Equations equations, const GateReader& reader) {
  for (const Expr& gate : equations.gates) {
    if (!gate.isLinear()) return differs("a gate is not an affine map of the input and the state");
    if (mentions(gate, kCellState))
      return differs("a gate reads the cell state through more than a peephole");
  }
  if (std::ranges::none_of(equations.gates, multipliesState) && !multipliesState(equations.reset))
    return differs("the step never multiplies its state by a matrix");
  equations.clip = reader.clip();
  return equations;
}

// h = f(a)
Result<Equations> matchRnn(const Expr& hNext) {
  GateReader reader;
  const Activation f = likelyActivation(hNext);
  const std::optional<Expr> gate = reader.unclipped(fitExactly(hNext, f));
  if (!gate) return lacksActivation("the next state", hNext);
  if (!gate->isLinear())
    return differs("the next state follows the equations of neither a GRU nor an RNN");
  return finish({.kind = CellKind::Rnn, .gates = {*gate}, .activations = {f}}, reader);
}

// What a candidate's argument is made of: the reset gate, what it acts on, and the rest.
struct Reset {
  Expr gate;
  Expr recurrent;
  Expr rest;
  bool isAfter;
};

// a = rest + (r * h) R
std::optional<Reset> resetBefore(Atoms& atoms, const Expr& a, const Expr& h, const Activation& f) {
  std::optional<Reset> reset;
  for (const Monomial& term : a.terms) {
    if (term.factors.size() != 1) continue;
    const Atom* product = term.factors.front();
    if (product->kind != Atom::Kind::Map || product->argument.isLinear()) continue;
    const std::optional<Expr> gate = divide(product->argument, h);
    const std::optional<Fit> fit = gate ? fitScaled(*gate, f) : std::nullopt;
    if (!fit || (reset && reset->gate != fit->argument)) return std::nullopt;
    if (!reset) reset = Reset{fit->argument, Expr{a.width}, a, false};
    const Expr scale = Expr::constant(term.scale);
    reset->recurrent =
        reset->recurrent + atoms.map(h * Expr::constant(fit->scale), product->block) * scale;
    reset->rest = reset->rest - Expr::of(product) * scale;
  }
  return reset;
}

// a = rest + r * (h R + b)
std::optional<Reset> resetAfter(const Expr& a, const Activation& f) {
  const auto readsOnlyState = [](const Expr& expr, const auto& self) -> bool {
    return std::ranges::all_of(expr.atoms(), [&](const Atom* atom) {
      return atom->kind == Atom::Kind::Leaf ? atom->role == kHiddenState
                                            : self(atom->argument, self);
    });
  };
  for (const Atom* atom : a.atoms()) {
    const Expr gate = coefficientOf(a, atom);
    if (atom->kind != Atom::Kind::Map || gate.isConstant()) continue;
    const Atom* marker = gate.terms.back().factors.front();
    const std::optional<Expr> inner = divide(coefficientOf(a, marker), coefficientOf(gate, marker));
    const std::optional<Fit> fit = fitScaled(gate, f);
    if (inner && fit && inner->isLinear() && readsOnlyState(*inner, readsOnlyState))
      return Reset{fit->argument, *inner * Expr::constant(fit->scale), a - gate * *inner, true};
  }
  return std::nullopt;
}

// h = z * h + (1 - z) * n
Result<Equations> matchGru(Atoms& atoms, const Expr& hNext, const Expr& z) {
  const Expr h = atoms.leaf(kHiddenState, hNext.width);
  const std::optional<Expr> n = divide(hNext - z * h, z * -1 + 1);
  if (!n)
    return differs(
        "the old state and the candidate are not blended by one gate and its complement");
  GateReader reader;
  const Activation f = likelyActivation(z);
  const Activation g = likelyActivation(*n);
  const std::optional<Expr> update = reader.unclipped(fitExactly(z, f));
  if (!update) return lacksActivation("the update gate", z);
  const std::optional<Expr> candidate = reader.unclipped(fitExactly(*n, g));
  if (!candidate) return lacksActivation("the candidate", *n);

  std::optional<Reset> reset = resetBefore(atoms, *candidate, h, f);
  if (!reset) reset = resetAfter(*candidate, f);
  const std::optional<Expr> gate = reset ? reader.unclipped(reset->gate) : std::nullopt;
  if (!reset || !gate || mentions(reset->rest, kHiddenState))
    return differs(
        "the candidate does not read the state through a reset gate like the update gate");
  return finish({.kind = CellKind::Gru,
                 .gates = {*update, *gate, reset->rest},
                 .activations = {f, g},
                 .reset = reset->recurrent,
                 .resetAfter = reset->isAfter},
                reader);
}

// A gate's argument, parted into an affine map and a multiple of the cell state that it sees, and
// the normalisation of their sum.
struct GateArgument {
  Expr gate;
  Coefficients peephole;
  std::optional<LayerNorm> norm;
};

GateArgument withoutPeephole(const Normalized& argument, const Expr& seen) {
  const Expr& sum = argument.sum;
  const Monomial& marker = seen.terms.back();
  const auto own = std::ranges::find(sum.terms, marker.factors, &Monomial::factors);
  Coefficients peephole(sum.width);
  for (int64_t j = 0; j < sum.width && own != sum.terms.end(); ++j)
    peephole[j] = marker.scale[j] == 0 ? 0 : own->scale[j] / marker.scale[j];
  return {sum - seen * Expr::constant(peephole), peephole, argument.norm};
}

struct CellUpdate {
  GateReader reader;
  Activation f, g;
  GateArgument input, forget;
  Normalized candidate;
};

// c = u * c + i * g(a)
Result<CellUpdate> cellUpdateOf(Atoms& atoms, const Expr& cNext) {
  const Expr c = atoms.leaf(kCellState, cNext.width);
  const Expr u = coefficientOf(cNext, stateAtom(atoms, kCellState, cNext.width));

  if (u.isConstant()) return differs("no gate scales the old cell state");
  GateReader first;
  const Activation f = likelyActivation(u);
  const std::optional<Expr> forget = first.unclipped(fitExactly(u, f));
  if (!forget) return lacksActivation("the forget gate", u);

  Refusal refusal = differs("the cell state gains something other than a gate times a candidate");
  for (const auto& [i, rest] : factorizationsOf(cNext - u * c)) {
    GateReader reader = first;
    const std::optional<Fit> fit = fitScaled(i, f);
    if (!fit) {
      if (refusal.reason == Reason::NotACell) refusal = lacksActivation("the input gate", i);
      continue;
    }
    const Expr n = rest * Expr::constant(fit->scale);
    const Activation g = likelyActivation(n);
    const std::optional<Expr> input = reader.unclipped(fit->argument);
    const std::optional<Expr> candidate = reader.unclipped(fitExactly(n, g));
    const Normalized gate = withoutLayerNorm(atoms, input.value_or(Expr()));
    if (input && candidate && gate.sum.isLinear() && !mentions(*candidate, kCellState))
      return CellUpdate{reader,
                        f,
                        g,
                        withoutPeephole(gate, c),
                        withoutPeephole(withoutLayerNorm(atoms, *forget), c),
                        withoutLayerNorm(atoms, *candidate)};
    refusal = candidate ? differs("the candidate reads the cell state")
                        : lacksActivation("the candidate", n);
  }
  return refusal;
}

// The m for which expr = m P + b.
std::optional<Expr> operandOfProducts(const Expr& expr) {
  const std::vector<const Atom*> all = expr.atoms();
  const auto isLikeFirst = [&](const Atom* atom) {
    return atom->kind == Atom::Kind::Map && atom->argument == all[0]->argument;
  };
  if (all.empty() || expr.terms.back().factors.size() != 1 ||
      !std::ranges::all_of(all, isLikeFirst))
    return std::nullopt;
  return all[0]->argument;
}

// m P + b with another m.
Expr withOperand(Atoms& atoms, const Expr& products, const Expr& operand) {
  Expr sum = Expr::constant(products.constantTerm());
  for (const Monomial& term : products.terms)
    for (const Atom* product : term.factors)
      sum = sum + atoms.map(operand, product->block) * Expr::constant(term.scale);
  return sum;
}

Result<Equations> finishLstm(Equations equations, const CellUpdate& update,
                             const GateArgument& output, const GateReader& reader) {
  equations.gates = {update.input.gate, output.gate, update.forget.gate, update.candidate.sum};
  equations.peepholes = {update.input.peephole, output.peephole, update.forget.peephole};
  if (std::ranges::all_of(equations.peepholes,
                          [](const Coefficients& p) { return uniformOf(p) == 0.0; }))
    equations.peepholes.clear();
  for (const auto& norm :
       {update.input.norm, output.norm, update.forget.norm, update.candidate.norm})
    if (norm) equations.norms.push_back(*norm);
  if (!equations.norms.empty() && (equations.norms.size() < 4 || reader.clip()))
    return refuse(
        Reason::LayerNorm, {},
        "a fused LSTM normalises all four gates or none, and clips none of them after it");
  return finish(std::move(equations), reader);
}

}  // namespace

Result<Equations> matchSingleState(Atoms& atoms, const Expr& hNext) {
  const Expr z = coefficientOf(hNext, stateAtom(atoms, kHiddenState, hNext.width));
  return z.isConstant() ? matchRnn(hNext) : matchGru(atoms, hNext, z);
}

Status matchCellUpdate(Atoms& atoms, const Expr& cNext) {
  const std::optional<Clipped> clipped = clippedOf(cNext);
  CF_TRY(cellUpdateOf(atoms, clipped ? clipped->argument : cNext));
  return ok();
}

// h = (o * k(c)) P + b
Result<Equations> matchLstm(Atoms& atoms, const Expr& hNext, const Expr& cNext) {
  const std::optional<Clipped> clipped = clippedOf(cNext);
  CF_ASSIGN(const CellUpdate update, cellUpdateOf(atoms, clipped ? clipped->argument : cNext));
  Equations equations{.kind = CellKind::Lstm};
  if (clipped) equations.cellClip = static_cast<float>(clipped->bound);
  if (clipped) equations.cellClipLoc = clipped->loc;
  const std::optional<Expr> projected = operandOfProducts(hNext);
  const Expr& output = projected ? *projected : hNext;
  Refusal refusal = differs("the output is not a gate times an activation of the new cell state");
  if (output.width != cNext.width) return refusal;
  for (const auto& [o, rest] : factorizationsOf(output)) {
    GateReader reader = update.reader;
    const std::optional<Fit> fit = fitScaled(o, update.f);
    const std::optional<Expr> argument = fit ? reader.unclipped(fit->argument) : std::nullopt;
    if (!fit || !argument) continue;
    const Expr shown = rest * Expr::constant(fit->scale);
    Expr scale = Expr::uniform(output.width, 1);
    std::optional<Activation> k = activationBetween(shown, cNext);
    // A projection takes up a scale that the activation has no parameter for, or needs one only
    // for.
    if (projected && !shown.isConstant() && (!k || k->hasAlpha())) {
      const Expr outer = Expr::constant(shown.terms.back().scale);
      const std::optional<Expr> plain = divide(shown, outer);
      const std::optional<Activation> unscaled =
          plain ? activationBetween(*plain, cNext) : std::nullopt;
      if (unscaled && (!k || !unscaled->hasAlpha())) {
        k = unscaled;
        scale = outer;
      }
    }
    if (!k) continue;
    if (projected)
      equations.projection =
          withOperand(atoms, hNext, atoms.leaf(kHiddenState, output.width) * scale);
    equations.activations = {update.f, update.g, *k};
    const GateArgument gate = withoutPeephole(withoutLayerNorm(atoms, *argument), cNext);
    Result<Equations> finished = finishLstm(equations, update, gate, reader);
    if (finished) return finished;
    refusal = finished.error();
  }
  return refusal;
}

}  // namespace cellfuse::cells
