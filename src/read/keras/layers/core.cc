#include "ir/indexing.h"
#include "read/keras/layers/activations.h"
#include "read/keras/layers/table.h"

namespace cellfuse::keras {
namespace {

KerasTensors lowerDense(Call& call) {
  Builder& b = call.b;
  const Term x{b, call.floats(1)};
  const int64_t units = call.config.at("units").integer();
  Term y = x.apply(Op::MatMul, b.constant(call.weight(0, {staticSize(x, -1), units})));
  if (call.config["use_bias"].flag(true)) y.value = y + b.constant(call.weight(1, {units}));
  return call.keepingMask(activate(y, call.config["activation"], call.context.version));
}

Slots einsumDenseSlots(const LayerSpec& layer, Version /*version*/) {
  return numberedSlots(layer.config()["bias_axes"].isNull() ? 1 : 2);
}

KerasTensors lowerEinsumDense(Call& call) {
  Builder& b = call.b;
  Value* x = call.floats();
  Value* kernel = b.constant(call.weight(0));
  const std::string& equation = call.config.at("equation").text();
  if (!parseEinsum(equation, {x->rank(), kernel->rank()}))
    malformed("the equation {} does not fit the layer's input and kernel", equation);
  Term y{b, b.add(Op::Einsum, {x, kernel}, {{"equation", equation}})};
  if (call.layer.slots.size() > 1) y.value = y + b.constant(call.weight(1));
  return Call::droppingMask(activate(y, call.config["activation"], call.context.version));
}

KerasTensors lowerEmbedding(Call& call) {
  Builder& b = call.b;
  Value* tokens = call.uncastInputs()[0].value;
  const Tensor table = call.weight(0, {call.config.at("input_dim").integer(), -1});
  Value* indices = tokens->dtype() == DType::I64 ? tokens : b.cast(tokens, DType::I32);
  const bool masks = call.config["mask_zero"].flag();
  return {{b.add(Op::Gather, {b.constant(table), indices}),
           masks ? notEqual(b, tokens, b.scalar(tokens->dtype(), 0)) : nullptr}};
}

KerasTensors lowerMasking(Call& call) {
  const Term x{call.b, call.input().value};
  if (x.value->rank() < 1) malformed("Masking needs an axis of features");
  Value* differs = notEqual(call.b, x, x.number(call.config["mask_value"].real(0)));
  Value* mask = anyAlong(call.b, differs, {-1});
  return {{x.where(call.b.unsqueeze(mask, {-1}), 0.0), mask}};
}

KerasTensors lowerIdentity(Call& call) {
  KerasTensors results = call.inputs();
  if (!call.since(3))
    for (KerasTensor& result : results) result.mask = nullptr;
  return results;
}

/// What only training uses.
KerasTensors lowerRegularizer(Call& call) {
  if (call.config["rate"].real(0) > 0 || call.config["stddev"].real(0) > 0) call.requireInference();
  return call.keepingMask(call.input().value);
}

/// A number, or a list of them for the last axis.
Value* numbersOf(Call& call, const Config& setting) {
  const Config& values = setting.has("config") ? setting["config"].at("value") : setting;
  if (!values.is(Config::Kind::List)) return call.b.scalar(call.dtype(), values.real());
  std::vector<double> numbers;
  for (const Config& item : values.items()) numbers.push_back(item.real());
  return call.b.constant(Tensor::fromDoubles(call.dtype(), {std::ssize(numbers)}, numbers));
}

KerasTensors lowerRescaling(Call& call) {
  const Term x{call.b, call.floats()};
  Value* y =
      x * numbersOf(call, call.config.at("scale")) + numbersOf(call, call.config.at("offset"));
  return call.since(3) ? call.keepingMask(y) : Call::droppingMask(y);
}

Slots oneSlot(const LayerSpec& /*layer*/, Version /*version*/) { return numberedSlots(1); }

constexpr LayerKind kLayers[] = {
    {"ActivityRegularization", lowerRegularizer},
    {"AlphaDropout", lowerRegularizer},
    {"Dense", lowerDense, kernelsAndBias<1>},
    {"Dropout", lowerRegularizer},
    {"EinsumDense", lowerEinsumDense, einsumDenseSlots},
    {"Embedding", lowerEmbedding, oneSlot},
    {"GaussianDropout", lowerRegularizer},
    {"GaussianNoise", lowerRegularizer},
    {"Identity", lowerIdentity},
    {"InputLayer", nullptr},
    {"Masking", lowerMasking},
    {"Rescaling", lowerRescaling},
    {"SpatialDropout1D", lowerRegularizer},
    {"SpatialDropout2D", lowerRegularizer},
    {"SpatialDropout3D", lowerRegularizer},
};

}  // namespace

std::span<const LayerKind> coreLayers() { return kLayers; }

}  // namespace cellfuse::keras
