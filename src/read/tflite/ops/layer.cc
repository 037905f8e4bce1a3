#include "read/tflite/ops/layer.h"

namespace cellfuse::lite {
namespace {

std::optional<CellSpec> specOf(const Layer& layer) {
  using enum ActivationFunctionType;
  if (layer.integers) return std::nullopt;
  for (const Value* weights : {layer.w, layer.r, layer.bias, layer.peepholes, layer.projection,
                               layer.projectionBias, layer.layerNorm})
    if (weights && !weights->constant()) return std::nullopt;
  const auto held = [](const Value* weights) {
    return weights ? std::optional(*weights->constant()) : std::nullopt;
  };
  CellSpec spec{.kind = layer.kind,
                .w = *layer.w->constant(),
                .r = *layer.r->constant(),
                .bias = held(layer.bias),
                .peepholes = held(layer.peepholes),
                .projection = held(layer.projection),
                .projectionBias = held(layer.projectionBias)};
  spec.layerNorm = held(layer.layerNorm);
  spec.cellClip = layer.cellClip;
  spec.projectionClip = layer.projectionClip;

  Activation activation = Activation::identity();
  if (layer.activation == TANH) activation = {Activation::Kind::Tanh};
  if (layer.activation == RELU || layer.activation == RELU6) activation = {Activation::Kind::Relu};
  if (layer.activation == RELU6) spec.clip = 6;
  if (layer.activation == RELU_N1_TO_1) spec.clip = 1;
  spec.activations = {activation};
  if (layer.kind == CellKind::Rnn) return spec;
  if (spec.clip) return std::nullopt;  // It would bound the gates too.
  spec.activations = {{Activation::Kind::Sigmoid}, activation, activation};
  return spec;
}

Term clipped(Term x, std::optional<double> limit) { return limit ? x.clip(-*limit, *limit) : x; }
Term times(Term x, Value* weights) { return x.apply(Op::Gemm, weights, {{"transB", 1}}); }

Term normalized(Builder& b, Term x) {
  const Term centred = x - x.apply(Op::ReduceMean, b.ints({1}));
  const Term variance = (centred * centred).apply(Op::ReduceMean, b.ints({1}));
  return centred / (variance + CellSpec::kLayerNormEpsilon).apply(Op::Sqrt);
}

// What gate `index` activates. `peeped` is the cell state that its peephole sees, if it can have
// one.
Term gateSum(Builder& b, const Layer& layer, int index, Term fromInput, Term fromState,
             Value* peeped) {
  const auto part = [&](Value* all) {
    return Term(b, b.slice(all, -1, index * layer.units(), (index + 1) * layer.units()));
  };
  const auto saturated = [&](Term sum) {
    return layer.integers ? clipped(sum, layer.integers->gateLimits[index]) : sum;
  };
  Term sum = saturated(layer.layerNorm ? part(fromInput) : part(fromInput) + part(layer.bias));
  sum = saturated(sum + part(fromState));
  if (peeped && layer.peepholes) sum = saturated(sum + part(layer.peepholes) * Term(b, peeped));
  return layer.layerNorm ? normalized(b, sum) * part(layer.layerNorm) + part(layer.bias) : sum;
}

// An LSTM's h, from its gated cell state.
Term outputOf(Builder& b, const Layer& layer, Term hidden) {
  const std::optional<IntegerLstm>& integers = layer.integers;
  if (!layer.projection)
    return integers ? Term(b, integers->h.dequantize(b, integers->hidden.quantize(b, hidden)))
                    : hidden;
  Term h = times(integers ? Term(b, integers->hidden.round(b, hidden)) : hidden, layer.projection);
  if (layer.projectionBias) h = h + Term(b, layer.projectionBias);
  h = clipped(h, layer.projectionClip);
  return integers ? Term(b, integers->h.round(b, h)) : h;
}

// The next states.
Values step(Builder& b, const Layer& layer, Value* x, const Values& states) {
  const Term fromInput = times({b, x}, layer.w);
  const Term fromState = times({b, states[0]}, layer.r);
  if (layer.kind == CellKind::Rnn)
    return {activate(fromInput + fromState + Term(b, layer.bias), layer.activation)};
  const auto gate = [&](int index, Value* peeped) {
    const Term sum = gateSum(b, layer, index, fromInput, fromState, peeped);
    return peeped ? sum.apply(Op::Sigmoid) : activate(sum, layer.activation);
  };
  const Term before(b, states[1]);
  const Term kept = gate(2, before) * before;
  const Term input = gate(0, before);
  Term c = clipped(kept + input * gate(3, nullptr), layer.cellClip);
  if (layer.integers) c = {b, layer.integers->c.round(b, c)};
  const Term output = gate(1, c);
  return {outputOf(b, layer, output * activate(c, layer.activation)), c};
}

}  // namespace

Values addLayer(Builder& b, const Layer& layer, Value* x, const Values& states, bool reverse) {
  if (std::optional<CellSpec> spec = specOf(layer)) {
    spec->reverse = reverse;
    Value* c0 = states.size() > 1 ? states[1] : nullptr;
    return b.cell({.spec = *spec, .x = x, .h0 = states[0], .c0 = c0})->results();
  }
  std::unique_ptr<Region> body = b.newRegion();
  Values initial;
  for (Value* state : states) {
    const int64_t width = initial.empty() ? layer.r->shape()[1].value() : layer.units();
    initial.push_back(
        state ? state : b.fill(b.shapeFrom({b.sizeOf(x, 1), b.intScalar(width)}), DType::F32, 0));
    body->addArgument({DType::F32, Dims{Dim(), width}});
  }
  const Values arguments = body->arguments();
  Builder inside(*body, b.loc());
  Values next = step(inside, layer, body->addArgument({DType::F32, Shape::ofRank(2)}), arguments);
  next.push_back(next[0]);
  body->setResults(next);
  Values results = b.addScan(initial, {reverse ? b.flip(x, 0) : x}, std::move(body))->results();
  results.insert(results.begin(), reverse ? b.flip(results.back(), 0) : results.back());
  results.pop_back();
  return results;
}

}  // namespace cellfuse::lite
