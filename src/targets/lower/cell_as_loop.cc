#include "targets/lower/cell_as_loop.h"

#include "cells/tidy/masks.h"
#include "ops/interpreter.h"

namespace cellfuse::lowering {
namespace {

// The equations of ir/cell.h. A step's `x` is the input's share of all gates.
class StepBuilder {
 public:
  StepBuilder(Builder& b, const CellSpec& spec) : b_(b), spec_(spec), units_(spec.units()) {}

  Values next(Value* x, const Values& state) {
    Value* h = state[0];
    if (spec_.kind == CellKind::Gru) return {gru(x, h)};
    Value* sums = plus(x, product(h, spec_.r));
    return spec_.kind == CellKind::Lstm ? lstm(sums, state[1]) : Values{gate(0, sums)};
  }

 private:
  Value* number(double value) const { return b_.scalar(spec_.w.dtype(), value); }
  Value* plus(Value* a, Value* c) { return b_.add(Op::Add, {a, c}); }
  Value* times(Value* a, Value* c) { return b_.add(Op::Mul, {a, c}); }
  Value* scaled(Value* a, float factor) { return factor == 1 ? a : times(a, number(factor)); }
  Value* ofGate(const Tensor& all, int64_t index) const {
    return b_.constant(all.rows(index * units_, units_));
  }

  Value* product(Value* a, const Tensor& matrix, const std::optional<Tensor>& bias = {}) {
    Values operands{a, b_.constant(matrix)};
    if (bias) operands.push_back(b_.constant(*bias));
    return b_.add(Op::Gemm, operands, {{"transB", 1}});
  }

  Values split(Value* a, Ints gates) {
    for (int64_t& size : gates) size *= units_;
    return b_.addMany(Op::Split, {a, b_.ints(gates)}, static_cast<int>(gates.size()),
                      {{"axis", 1}});
  }

  Value* clipped(Value* a, std::optional<float> limit) {
    return limit ? b_.add(Op::Clip, {a, number(-*limit), number(*limit)}) : a;
  }

  Value* activate(int slot, Value* a) {
    const Activation& f = spec_.activations[slot];
    if (f.kind == Activation::Kind::Affine)
      return f.beta == 0 ? scaled(a, f.alpha) : plus(scaled(a, f.alpha), number(f.beta));
    if (f.kind == Activation::Kind::ScaledTanh)
      return scaled(b_.add(Op::Tanh, {scaled(a, f.beta)}), f.alpha);
    Attributes attrs;
    if (f.hasAlpha()) attrs.set("alpha", f.alpha);
    if (f.hasBeta()) attrs.set("beta", f.beta);
    return b_.add(*opNamed(f.name()), {a}, attrs);
  }

  Value* gate(int slot, Value* a) { return activate(slot, clipped(a, spec_.clip)); }

  Value* gru(Value* x, Value* h) {
    const Values fromInput = split(x, {2, 1});
    Values fromState;
    if (spec_.resetAfter) {
      std::optional<Tensor> bias = spec_.recurrentBias;
      if (bias) bias = compute(Op::Concat, {Tensor::zeros(bias->dtype(), {2 * units_}), *bias});
      fromState = split(product(h, spec_.r, bias), {2, 1});
    } else {
      fromState = {product(h, spec_.r.rows(0, 2 * units_))};
    }
    const Values gates = split(gate(0, plus(fromInput[0], fromState[0])), {1, 1});
    Value* inner = spec_.resetAfter ? times(gates[1], fromState[1])
                                    : product(times(gates[1], h), spec_.r.rows(2 * units_, units_));
    Value* candidate = gate(1, plus(fromInput[1], inner));
    return plus(candidate, times(gates[0], b_.add(Op::Sub, {h, candidate})));
  }

  Value* normalized(Value* sum, int64_t index) {
    if (!spec_.layerNorm) return sum;
    Values operands{sum, ofGate(*spec_.layerNorm, index)};
    if (spec_.bias) operands.push_back(ofGate(*spec_.bias, index));
    return b_.add(Op::LayerNormalization, operands, {{"epsilon", CellSpec::kLayerNormEpsilon}});
  }

  Values lstm(Value* all, Value* c) {
    const Values sums = split(all, {1, 1, 1, 1});
    const auto withPeephole = [&](int64_t index, Value* seen) {
      Value* sum = sums[index];
      if (spec_.peepholes) sum = plus(sum, times(seen, ofGate(*spec_.peepholes, index)));
      return gate(0, normalized(sum, index));
    };
    Value* kept = times(withPeephole(2, c), c);
    Value* input = withPeephole(0, c);
    Value* added = times(input, gate(1, normalized(sums[3], 3)));
    c = clipped(plus(kept, added), spec_.cellClip);
    Value* output = withPeephole(1, c);
    Value* h = times(output, activate(2, c));
    if (spec_.projection)
      h = clipped(product(h, *spec_.projection, spec_.projectionBias), spec_.projectionClip);
    return {h, c};
  }

  Builder& b_;
  const CellSpec& spec_;
  int64_t units_;
};

}  // namespace

Values expandCell(Builder& b, const Cell& cell) {
  const CellSpec& spec = cell.spec;
  const DType dtype = spec.w.dtype();
  Value* zero = b.scalar(dtype, 0);
  const auto inOrder = [&](Value* sequence) {
    return spec.reverse ? b.flip(sequence, 0) : sequence;
  };
  const auto initial = [&](Value* given, int64_t width) {
    if (given) return given;
    Value* batch = b.sizeOf(cell.x, 1);
    return b.fill(b.shapeFrom({batch, b.intScalar(width)}), dtype, 0);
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
  Values next = StepBuilder(inner, spec).next(step, old);
  Value* y = next[0];
  if (cell.mask) {
    Value* isValid = body->addArgument({DType::Bool, Dims{batch, 1}});
    y = inner.add(Op::Where, {isValid, y, zero});
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = inner.add(Op::Where, {isValid, next[i], old[i]});
  }
  next.push_back(y);
  body->setResults(next);

  Values results = b.addScan(states, sequences, std::move(body))->results();
  results.insert(results.begin(), inOrder(results.back()));
  results.pop_back();
  for (size_t i = 1; i < results.size() && cell.mask && spec.zeroWhenEmpty; ++i)
    if (i == 1 ? cell.h0 : cell.c0)
      results[i] = b.add(Op::Where, {cells::emptyRowsOf(b, cell.mask), zero, results[i]});
  return results;
}

}  // namespace cellfuse::lowering
