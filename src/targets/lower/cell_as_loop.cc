#include "targets/lower/cells.h"

#include "cells/tidy/masks.h"
#include "ops/interpreter.h"
#include "rewrite/term.h"

namespace cellfuse::lowering {
namespace {

// The equations of ir/cell.h. A step's `x` is the input's share of all gates.
class StepBuilder {
 public:
  StepBuilder(Builder& b, const CellSpec& spec) : b_(b), spec_(spec), units_(spec.units()) {}

  Values next(const Term& x, const Values& state) {
    if (spec_.kind == CellKind::Gru) return {gru(x, x.with(state[0]))};
    const Term sums = x + product(state[0], spec_.r);
    return spec_.kind == CellKind::Lstm ? lstm(sums, x.with(state[1])) : Values{gate(0, sums)};
  }

 private:
  Value* ofGate(const Tensor& all, int64_t index) const {
    return b_.constant(all.rows(index * units_, units_));
  }

  Term product(Value* a, const Tensor& matrix, const std::optional<Tensor>& bias = {}) {
    Values operands{a, b_.constant(matrix)};
    if (bias) operands.push_back(b_.constant(*bias));
    return {b_, b_.add(Op::Gemm, operands, {{"transB", 1}})};
  }

  Values split(Value* a, Ints gates) {
    for (int64_t& size : gates) size *= units_;
    return b_.addMany(Op::Split, {a, b_.ints(gates)}, static_cast<int>(gates.size()),
                      {{"axis", 1}});
  }

  static Term clipped(const Term& a, std::optional<float> limit) {
    return limit ? a.clip(-*limit, *limit) : a;
  }

  Term activate(int slot, const Term& a) const {
    const Activation& f = spec_.activations[slot];
    if (f.kind == Activation::Kind::Affine) return a * f.alpha + f.beta;
    if (f.kind == Activation::Kind::ScaledTanh) return (a * f.beta).apply(Op::Tanh) * f.alpha;
    Attributes attrs;
    if (f.hasAlpha()) attrs.set("alpha", f.alpha);
    if (f.hasBeta()) attrs.set("beta", f.beta);
    return a.apply(*opNamed(f.name()), attrs);
  }

  Term gate(int slot, Value* a) { return activate(slot, clipped({b_, a}, spec_.clip)); }

  Value* gru(const Term& x, const Term& h) {
    const Values fromInput = split(x, {2, 1});
    std::optional<Tensor> bias = spec_.recurrentBias;
    if (bias) bias = compute(Op::Concat, {Tensor::zeros(bias->dtype(), {2 * units_}), *bias});
    const Values fromState = spec_.resetAfter ? split(product(h, spec_.r, bias), {2, 1})
                                              : Values{product(h, spec_.r.rows(0, 2 * units_))};
    const Values gates = split(gate(0, x.with(fromInput[0]) + fromState[0]), {1, 1});
    const Term reset(b_, gates[1]);
    const Term inner = spec_.resetAfter ? reset * fromState[1]
                                        : product(reset * h, spec_.r.rows(2 * units_, units_));
    const Term candidate = gate(1, x.with(fromInput[1]) + inner);
    return candidate + h.with(gates[0]) * (h - candidate);
  }

  Value* normalized(Value* sum, int64_t index) {
    if (!spec_.layerNorm) return sum;
    Values operands{sum, ofGate(*spec_.layerNorm, index)};
    if (spec_.bias) operands.push_back(ofGate(*spec_.bias, index));
    return b_.add(Op::LayerNormalization, operands, {{"epsilon", CellSpec::kLayerNormEpsilon}});
  }

  Values lstm(Value* all, Term c) {
    const Values sums = split(all, {1, 1, 1, 1});
    const auto withPeephole = [&](int64_t index) {
      Term sum(b_, sums[index]);
      if (spec_.peepholes) sum = sum + c * ofGate(*spec_.peepholes, index);
      return gate(0, normalized(sum, index));
    };
    const Term kept = withPeephole(2) * c;
    const Term input = withPeephole(0);
    c = clipped(kept + input * gate(1, normalized(sums[3], 3)), spec_.cellClip);
    const Term output = withPeephole(1);
    const Term h = output * activate(2, c);
    if (!spec_.projection) return {h, c};
    return {clipped(product(h, *spec_.projection, spec_.projectionBias), spec_.projectionClip), c};
  }

  Builder& b_;
  const CellSpec& spec_;
  int64_t units_;
};

}  // namespace

Values expandCell(Builder& b, const Cell& cell) {
  const CellSpec& spec = cell.spec;
  const DType dtype = spec.w.dtype();
  const auto inOrder = [&](Value* sequence) {
    return spec.reverse ? b.flip(sequence, 0) : sequence;
  };
  const auto initial = [&](Value* given, int64_t width) {
    return given ? given : b.fill(b.shapeFrom({b.sizeOf(cell.x, 1), b.intScalar(width)}), dtype, 0);
  };

  Value* x = inOrder(cell.x);
  x = b.add(Op::MatMul, {x, b.transpose(b.constant(spec.w), {1, 0})});
  if (spec.bias && !spec.layerNorm) x = b.add(Op::Add, {x, b.constant(*spec.bias)});
  Values sequences{x};
  if (cell.mask) sequences.push_back(b.unsqueeze(inOrder(cell.mask), {2}));
  Values states{initial(cell.h0, spec.outputSize())};
  if (spec.kind == CellKind::Lstm) states.push_back(initial(cell.c0, spec.units()));

  // Every state has x's batch, whatever its own type calls that size.
  const Dim batch = cell.x->shape()[1];
  std::unique_ptr<Region> body = b.newRegion();
  Builder inner(*body, b.loc());
  Values old;
  for (const Value* state : states)
    old.push_back(body->addArgument({dtype, Dims{batch, state->shape()[1]}}));
  Value* step = body->addArgument({dtype, Dims{batch, spec.w.dim(0)}});
  Values next = StepBuilder(inner, spec).next({inner, step}, old);
  Value* y = next[0];
  if (cell.mask) {
    Value* isValid = body->addArgument({DType::Bool, Dims{batch, 1}});
    y = inner.add(Op::Where, {isValid, y, b.scalar(dtype, 0)});
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = inner.add(Op::Where, {isValid, next[i], old[i]});
  }
  next.push_back(y);
  body->setResults(next);

  Values results = b.addScan(states, sequences, std::move(body))->results();
  results.insert(results.begin(), inOrder(results.back()));
  results.pop_back();
  for (size_t i = 1; i < results.size() && cell.mask && spec.zeroWhenEmpty; ++i)
    if (i == 1 ? cell.h0 : cell.c0) results[i] = cells::finalStateOf(b, cell, i, results[i]);
  return results;
}

}  // namespace cellfuse::lowering
