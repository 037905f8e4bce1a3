#include <utility>

#include "read/keras/layers/math.h"
#include "read/keras/layers/operands.h"
#include "read/keras/layers/table.h"
#include "read/keras/topology.h"

// Layers that are made of other layers.

namespace cellfuse::keras {
namespace {

/// A model casts what it is given to its input's dtype, and adds or drops a last axis of size 1.
Value* conformed(Builder& b, Value* x, const LayerSpec* inputLayer) {
  if (!inputLayer) return x;
  const Config& config = inputLayer->config();
  const Config& shape = config[config.has("batch_shape") ? "batch_shape" : "batch_input_shape"];
  const auto rank = static_cast<int>(shape.items().size());
  if (rank > 0 && x->rank() == rank + 1 && staticSize(x, -1) == 1) x = b.squeeze(x, {rank});
  if (x->rank() == rank - 1 && shape.items().back().integer(0) == 1) x = b.unsqueeze(x, {rank - 1});
  const DType dtype = dtypeNamedInKeras(config["dtype"].text("float32"));
  return isFloat(dtype) && isFloat(x->dtype()) ? x : b.cast(x, dtype);
}

KerasTensors lowerModel(Call& call) {
  const Topology topology(call.layer, call.context.version);
  KerasTensors inputs = call.uncastInputs();
  const KerasTensors masks = call.argument(Call::kKeywordOnly, {"mask"}).flattened();
  for (size_t i = 0; masks.size() == inputs.size() && i < masks.size(); ++i)
    inputs[i].mask = call.b.cast(masks[i].value, DType::Bool);

  // A Sequential's one input may be a list.
  const bool isChain = call.layer.className == "Sequential";
  if (!isChain && inputs.size() != topology.inputs().size())
    malformed("the model has {} inputs, but is given {}", topology.inputs().size(), inputs.size());
  Topology::Results given;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Endpoint input = isChain ? Endpoint{0, i} : topology.inputs()[i];
    given[input] = {conformed(call.b, inputs[i].value, topology.nodes()[input.node].layer),
                    inputs[i].mask};
  }
  KerasTensors results;
  for (const KerasTensors& output :
       topology.evaluate(call.b, call.context, topology.outputs(), given, call.b.loc() + "/",
                         call.arguments.training))
    results.insert(results.end(), output.begin(), output.end());
  return results;
}

KerasTensors applyWrapped(Call& call, const KerasTensors& inputs) {
  return applyLayer(call.b, call.context, *call.layer.children[0].layer,
                    {{Argument::of(inputs)}, {}, call.arguments.training}, call.b.loc());
}

/// `inner` is the wrapped layer's result, with the steps of all rows as one batch.
Value* distributedMask(Call& call, const KerasTensor& inner, Value* x) {
  Value* mask = call.mask();
  if (call.since(3)) return call.context.sequenceLayersKeepMasks() ? mask : nullptr;
  if (inner.mask) return splitLeadingAxis(call.b, inner.mask, x);
  while (mask && mask->rank() > 2) mask = anyAlong(call.b, mask, {-1});
  return mask;
}

KerasTensors lowerTimeDistributed(Call& call) {
  Builder& b = call.b;
  const LayerSpec& wrapped = *call.layer.children[0].layer;
  KerasTensors inputs = call.inputs();
  inputs[0].mask = call.mask();
  // Keras 3 does not cast for the wrapped layer, as it would if that were called by itself.
  if (call.since(3) && isFloat(inputs[0].value->dtype()) &&
      !Call(b, call.context, wrapped, call.arguments).hasFloatPolicy())
    unsupported("it gives floats to a layer whose dtype is not a float type");
  for (const KerasTensor& input : inputs)
    if (input.value->rank() < 3 || (input.mask && input.mask->rank() < 2))
      malformed("it needs at least 3 axes, but gets {}", input.value->shape().str());
  Value* x = inputs[0].value;
  if (wrapped.className == "Dense" || wrapped.className == "Dropout")  // They take any rank.
    return {{applyWrapped(call, {{x}})[0].value, distributedMask(call, {}, x)}};
  if (!call.since(3) && inputs[0].mask && wrapped.isModel() && staticSize(x, 0) >= 0)
    unsupported("it wraps a model under a mask with a fixed batch size");

  for (KerasTensor& input : inputs) {
    const bool passesMask = input.mask && input.mask->rank() > 2;
    input = {mergeLeadingAxes(b, input.value),
             passesMask ? mergeLeadingAxes(b, input.mask) : nullptr};
  }
  const bool wasDistributed = std::exchange(call.context.isDistributed, true);
  KerasTensors results = applyWrapped(call, inputs);
  call.context.isDistributed = wasDistributed;
  for (KerasTensor& result : results)
    result = {splitLeadingAxis(b, result.value, x), distributedMask(call, result, x)};
  return results;
}

/// The saved kernel is normalised already; the wrapper's own vector only serves training.
KerasTensors lowerSpectralNormalization(Call& call) {
  call.requireInference();
  const KerasTensor y = applyWrapped(call, call.inputs())[0];
  return {call.since(3) ? castTo(call.b, y, call.input().dtypeInKeras()) : y};
}

constexpr LayerKind kWrapperLayers[] = {
    {"Functional Model Sequential", lowerModel},
    {"SpectralNormalization", lowerSpectralNormalization,
     [](const LayerSpec&, Version) { return numberedSlots(0, 1); }},
    {"TimeDistributed", lowerTimeDistributed},
};

}  // namespace

std::span<const LayerKind> wrapperLayers() { return kWrapperLayers; }

}  // namespace cellfuse::keras
