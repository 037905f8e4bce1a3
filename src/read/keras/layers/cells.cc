#include "read/keras/layers/cells.h"

#include "read/keras/layers/activations.h"
#include "read/keras/layers/table.h"
#include "read/keras/layers/window.h"

namespace cellfuse::keras {
namespace {

constexpr int kLstmGates = 4;  // i f g o
constexpr int kGruGates = 3;   // z r n

bool named(const LayerSpec& layer, std::string_view part) {
  return layer.className.find(part) != std::string::npos;
}

int gateCountOf(const LayerSpec& layer) {
  return named(layer, "LSTM") ? kLstmGates : named(layer, "GRU") ? kGruGates : 1;
}

/// Keras 1 has a kernel, a recurrent kernel and a bias for each gate, unless tuned for the GPU.
bool hasWeightsPerGate(const LayerSpec& layer, Version version) {
  return version.generation == 1 && !layer.config()["consume_less"].says("gpu");
}

struct Weights {
  Value* kernel = nullptr;     // [I, gates * H]
  Value* recurrent = nullptr;  // [H, gates * H]
  Value* bias = nullptr;
  Value* recurrentBias = nullptr;
  Values peepholes;  // i f o
};

Weights perGateWeights(Call& call, int64_t inputs, int64_t units, int gates) {
  Builder& b = call.b;
  const auto joined = [&](size_t part, const Ints& dims) {
    Values blocks;
    for (size_t gate = 0; std::cmp_less(gate, gates); ++gate)
      blocks.push_back(b.constant(call.weight(3 * gate + part, dims)));
    if (gates == kLstmGates) std::swap(blocks[1], blocks[2]);  // From i g f o.
    return b.concat(blocks, std::ssize(dims) - 1);
  };
  inputs = call.weight(0, {inputs, units}).dim(0);
  return {joined(0, {inputs, units}), joined(1, {units, units}), joined(2, {units})};
}

/// cuDNN reads each gate's block as [H, I], though Keras stores it under the shape [I, H].
Weights cudnnWeights(Call& call, int64_t inputs, int64_t units, int gates) {
  Builder& b = call.b;
  const auto reread = [&](const Tensor& matrix) {
    const int64_t rows = matrix.dim(0);
    Value* blocks = b.transpose(b.constant(matrix.reshaped({rows, gates, units})), {1, 0, 2});
    return b.reshape(b.transpose(b.reshape(blocks, {gates, units, rows}), {2, 0, 1}), {rows, -1});
  };
  Value* biases = b.constant(call.weight(2, {2 * gates * units}).reshaped({2, gates * units}));
  return {reread(call.weight(0, {inputs, gates * units})),
          reread(call.weight(1, {units, gates * units})), b.pick(biases, 0, 0),
          b.pick(biases, 0, 1)};
}

Weights weightsOf(Call& call, int64_t inputs, int64_t units, bool resetAfter) {
  Builder& b = call.b;
  const int gates = gateCountOf(call.layer);
  if (named(call.layer, "CuDNN")) return cudnnWeights(call, inputs, units, gates);
  if (hasWeightsPerGate(call.layer, call.context.version))
    return perGateWeights(call, inputs, units, gates);
  const int64_t width = gates * units;
  Weights weights{b.constant(call.weight(0, {inputs, width})),
                  b.constant(call.weight(1, {units, width}))};
  size_t slot = 2;
  if (call.config["use_bias"].flag(true) && resetAfter) {
    Value* biases = b.constant(call.weight(slot++, {2, width}));
    weights.bias = b.pick(biases, 0, 0);
    weights.recurrentBias = b.pick(biases, 0, 1);
  } else if (call.config["use_bias"].flag(true)) {
    weights.bias = b.constant(call.weight(slot++, {width}));
  }
  while (slot < call.layer.slots.size())
    weights.peepholes.push_back(b.constant(call.weight(slot++, {units})));
  return weights;
}

/// The two activations; the CuDNN layers have no settings for them.
struct Activations {
  const Config& config;
  Version version;

  Term of(const Term& x, const char* setting, std::string_view otherwise) const {
    return config.has(setting) ? activate(x, config[setting], version)
                               : activate(x, otherwise, version);
  }
  Term gate(const Term& x) const { return of(x, "recurrent_activation", "sigmoid"); }
  Term candidate(const Term& x) const { return of(x, "activation", "tanh"); }
};

Term affine(Builder& b, Value* x, Value* kernel, Value* bias) {
  const Term product{b, b.add(Op::MatMul, {x, kernel})};
  return bias ? product + bias : product;
}

std::vector<Term> gatesOf(const Term& packed, int count) {
  std::vector<Term> gates;
  for (Value* part : packed.builder().addMany(Op::Split, {packed}, count, {{"axis", 1}}))
    gates.push_back(packed.with(part));
  return gates;
}

Values lstmStep(const Term& sums, const Term& c, const Values& peepholes, const Activations& f) {
  const std::vector<Term> a = gatesOf(sums, kLstmGates);
  const auto gate = [&](const Term& sum, size_t peephole, const Term& state) {
    return f.gate(peepholes.empty() ? sum : sum + state * peepholes[peephole]);
  };
  const Term next = gate(a[1], 1, c) * c + gate(a[0], 0, c) * f.candidate(a[2]);
  return {gate(a[3], 2, next) * f.candidate(next), next};
}

Value* gruStep(const Term& input, const Term& h, const Weights& w, bool resetAfter,
               const Activations& f) {
  Builder& b = h.builder();
  const std::vector<Term> x = gatesOf(input, kGruGates);
  const int64_t units = staticSize(w.recurrent, 0);
  const auto fromState = [&](Value* state, int64_t gate) {
    const auto block = [&](Value* all) {
      return all ? b.slice(all, all->rank() - 1, gate * units, (gate + 1) * units) : nullptr;
    };
    return affine(b, state, block(w.recurrent), block(w.recurrentBias));
  };
  const Term z = f.gate(x[0] + fromState(h, 0));
  const Term r = f.gate(x[1] + fromState(h, 1));
  const Term n = f.candidate(x[2] + (resetAfter ? r * fromState(h, 2) : fromState(r * h, 2)));
  return z * h + (1.0 - z) * n;
}

void requireNoDropout(const Call& call) {
  if (call.config["dropout"].real(0) > 0 || call.config["recurrent_dropout"].real(0) > 0)
    call.requireInference();
}

Ints convKernelShape(const Call& call, int64_t channels) {
  Ints shape = perAxis(call.config.at("kernel_size"), call.layer.spatialRank());
  shape.insert(shape.end(), {channels, kLstmGates * call.config.at("filters").integer()});
  return shape;
}

}  // namespace

Slots denseCellSlots(const LayerSpec& layer, Version version) {
  int count = layer.config()["use_bias"].flag(true) ? 3 : 2;
  if (hasWeightsPerGate(layer, version)) count = 3 * gateCountOf(layer);
  if (named(layer, "Peephole")) count += 3;
  return numberedSlots(count, 0, named(layer, "Cell") || named(layer, "CuDNN") ? "" : "cell/");
}

StepCell denseCell(Call& call, int64_t inputSize) {
  requireNoDropout(call);
  const int64_t units = perAxis(call.config.at("units"), 1)[0];
  const int gates = gateCountOf(call.layer);
  const bool resetAfter =
      gates == kGruGates && (named(call.layer, "CuDNN") || call.config["reset_after"].flag());
  const Weights w = weightsOf(call, inputSize, units, resetAfter);
  const Activations f{call.config, call.context.version};
  return {Ints(gates == kLstmGates ? 2 : 1, units),
          [=](Builder& b, Value* x, const Values& states) -> Values {
            const Term input = affine(b, x, w.kernel, w.bias);
            if (gates == kGruGates) return {gruStep(input, {b, states[0]}, w, resetAfter, f)};
            const Term sums = input + affine(b, states[0], w.recurrent, w.recurrentBias);
            if (gates == 1) return {f.candidate(sums)};
            return lstmStep(sums, {b, states[1]}, w.peepholes, f);
          }};
}

Value* convolveSteps(Call& call, Value* steps) {
  Builder& b = call.b;
  const Ints shape = convKernelShape(call, -1);
  Value* bias =
      call.config["use_bias"].flag(true) ? b.constant(call.weight(2, {shape.back()})) : nullptr;
  const Window window = Window::of(call, Ints(shape.begin(), shape.end() - 2));
  Value* frames = convolve(call, mergeLeadingAxes(b, steps), call.weight(0, shape), window, bias);
  return splitLeadingAxis(b, frames, steps);
}

StepCell convolutionalCell(Call& call) {
  requireNoDropout(call);
  const int64_t filters = perAxis(call.config.at("filters"), 1)[0];
  const Ints shape = convKernelShape(call, filters);
  const Ints ones(shape.size() - 2, 1);
  const Window window{Ints(shape.begin(), shape.end() - 2), ones, ones, "same"};
  const Tensor kernel = call.weight(1, shape);
  const Activations f{call.config, call.context.version};
  return {{filters, filters}, [=, &call](Builder& b, Value* x, const Values& states) {
            Call inner(b, call.context, call.layer, call.arguments);
            const Term sums = Term{b, x} + convolve(inner, states[0], kernel, window, nullptr);
            return lstmStep(sums, {b, states[1]}, {}, f);
          }};
}

}  // namespace cellfuse::keras
