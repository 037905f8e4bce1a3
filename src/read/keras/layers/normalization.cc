#include "read/keras/layers/math.h"
#include "read/keras/layers/table.h"

namespace cellfuse::keras {
namespace {

/// An absent setting means the last axis, and a null one none.
Ints axesOf(const Call& call, const Value* x) {
  const Config* axis = call.config.find("axis");
  return checkedAxes(!axis ? Ints{-1} : axis->isNull() ? Ints{} : axis->integers(), x->rank());
}

/// A weight with an entry for each position along `axes`, shaped to broadcast against x.
Term weightAlong(Call& call, size_t slot, const Value* x, const Ints& axes) {
  const Tensor weight = call.weight(slot);
  const int64_t first = axes.empty() ? x->rank() : axes[0];
  Ints shape(x->rank() - first, 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = staticSize(x, axes[i]);
    const bool isListed = weight.rank() == std::ssize(axes);
    shape[axes[i] - first] = size < 0 && isListed ? weight.dim(static_cast<int>(i)) : size;
  }
  if (checkedElementCount(shape) != weight.size())
    malformed("weight {} has the shape {}, which does not fit the input {}", slot,
              Shape::of(weight.dims()).str(), x->shape().str());
  return {call.b, call.b.constant(weight.reshaped(shape))};
}

bool scales(const Config& config) {
  return config["scale"].flag(true) || config["rms_scaling"].flag();
}
bool centres(const Config& config) {
  return config["center"].flag(true) && !config["rms_scaling"].flag();
}
int affineWeights(const Config& config) {
  return (scales(config) ? 1 : 0) + (centres(config) ? 1 : 0);
}

Slots affineSlots(const LayerSpec& layer, Version /*version*/) {
  return numberedSlots(affineWeights(layer.config()));
}

Term applyAffine(Call& call, Term y, const Value* x, const Ints& axes) {
  size_t slot = 0;
  if (scales(call.config)) y = y * weightAlong(call, slot++, x, axes);
  if (centres(call.config)) y = y + weightAlong(call, slot, x, axes);
  return y;
}

Term deviationOf(const Term& centred, const Ints& axes, double epsilon) {
  return ((centred * centred).reduce(Op::ReduceMean, axes) + epsilon).apply(Op::Sqrt);
}

Slots batchNormSlots(const LayerSpec& layer, Version /*version*/) {
  // Renormalisation adds three statistics that only training uses.
  return numberedSlots(affineWeights(layer.config()), layer.config()["renorm"].flag() ? 5 : 2);
}

KerasTensors lowerBatchNorm(Call& call) {
  if (call.config["trainable"].flag(true)) call.requireInference();
  if (call.config["mode"].integer(0) != 0)
    unsupported("only mode 0 of Keras 1's BatchNormalization can be converted");
  const Term x{call.b, call.floats(1)};
  const Ints axes = axesOf(call, x);
  const auto weight = [&](int slot) { return weightAlong(call, slot, x, axes); };
  const int affine = affineWeights(call.config);
  const Term deviation = (weight(affine + 1) + call.config["epsilon"].real(1e-3)).apply(Op::Sqrt);
  const Term scale = (scales(call.config) ? weight(0) : x.number(1)) / deviation;
  const Term shift =
      (centres(call.config) ? weight(affine - 1) : x.number(0)) - weight(affine) * scale;
  return call.keepingMask(x * scale + shift);
}

KerasTensors lowerLayerNorm(Call& call) {
  const Term x{call.b, call.floats(1)};
  const Ints axes = axesOf(call, x);
  if (axes.empty()) malformed("it has no axis");
  const double epsilon = call.config["epsilon"].real(1e-3);
  const bool isTrailing = axes[0] + std::ssize(axes) == x->rank();
  const bool onlyScales = call.config["rms_scaling"].flag();
  if (isTrailing && scales(call.config) && !onlyScales) {
    Values operands{x, weightAlong(call, 0, x, axes)};
    if (centres(call.config)) operands.push_back(weightAlong(call, 1, x, axes));
    return call.keepingMask(
        call.b.add(Op::LayerNormalization, operands,
                   {{"axis", -std::ssize(axes)}, {"epsilon", static_cast<float>(epsilon)}}));
  }
  const Term centred = x - x.reduce(Op::ReduceMean, axes);
  const Term normal = (onlyScales ? x : centred) / deviationOf(centred, axes, epsilon);
  return call.keepingMask(applyAffine(call, normal, x, axes));
}

KerasTensors lowerRmsNorm(Call& call) {
  const Term x{call.b, call.floats(1)};
  const Ints axes = axesOf(call, x);
  const Term normal = x / deviationOf(x, axes, call.config["epsilon"].real(1e-6));
  return Call::droppingMask(normal * weightAlong(call, 0, x, axes));
}

KerasTensors lowerGroupNorm(Call& call) {
  Builder& b = call.b;
  Value* x = call.floats(2);
  if (!call.since(3) && call.mask())
    unsupported("GroupNormalization under a mask cannot be converted");
  const int axis = checkedAxis(call.config["axis"].integer(-1), x->rank());
  const int64_t channels = staticSize(x, axis);
  const int64_t given = call.config["groups"].integer(32);
  const int64_t groups = given == -1 ? channels : given;
  if (axis == 0 || groups < 1 || channels < 1 || channels % groups != 0)
    malformed("{} groups do not fit axis {} of {}", given, axis, x->shape().str());
  Value* moved = b.moveAxis(x, axis, 1);
  const Term grouped{b, b.reshape(moved, {0, groups, -1})};
  const Term centred = grouped - grouped.reduce(Op::ReduceMean, {2});
  Value* normal = centred / deviationOf(centred, {2}, call.config["epsilon"].real(1e-3));
  Value* restored = b.moveAxis(b.add(Op::Reshape, {normal, b.shapeOf(moved)}), 1, axis);
  return call.keepingMask(applyAffine(call, {b, restored}, x, {axis}));
}

KerasTensors lowerUnitNorm(Call& call) {
  const Term x{call.b, call.floats(1)};
  return call.keepingMask(unitLength(x, axesOf(call, x), call.since(3) ? 1e-24 : 1e-12));
}

void flattenNumbers(const Config& values, std::vector<double>& numbers) {
  if (values.has("config")) return flattenNumbers(values.unwrapped(), numbers);
  if (!values.is(Config::Kind::List)) return numbers.push_back(values.real());
  for (const Config& item : values.items()) flattenNumbers(item, numbers);
}

/// Statistics that were given to the constructor are settings; adapted ones are weights.
Slots normalizationSlots(const LayerSpec& layer, Version /*version*/) {
  return numberedSlots(0, layer.config()["mean"].isNull() ? 3 : 0);
}

KerasTensors lowerNormalization(Call& call) {
  const Term x{call.b, call.floats()};
  const Ints axes = axesOf(call, x);
  const auto statistic = [&](size_t slot, const char* key) {
    if (!call.layer.slots.empty()) return weightAlong(call, slot, x, axes);
    std::vector<double> numbers;
    flattenNumbers(call.config.at(key), numbers);
    if (numbers.size() == 1) return x.number(numbers[0]);
    Ints shape(x->rank(), 1);
    for (const int64_t axis : axes) shape[axis] = staticSize(x, axis);
    if (checkedElementCount(shape) != std::ssize(numbers))
      malformed("its {} does not fit the input {}", key, x->shape().str());
    return x.with(call.b.constant(Tensor::fromDoubles(call.dtype(), shape, numbers)));
  };
  const Term mean = statistic(0, "mean");
  const Term deviation = statistic(1, "variance").apply(Op::Sqrt).apply(Op::Max, 1e-7);
  Value* y = call.config["invert"].flag() ? x * deviation + mean : (x - mean) / deviation;
  return call.since(3) ? call.keepingMask(y) : Call::droppingMask(y);
}

constexpr LayerKind kNormalizationLayers[] = {
    {"BatchNormalization BatchNormalizationV1 BatchNormalizationV2", lowerBatchNorm,
     batchNormSlots},
    {"GroupNormalization", lowerGroupNorm, affineSlots},
    {"LayerNormalization", lowerLayerNorm, affineSlots},
    {"Normalization", lowerNormalization, normalizationSlots},
    {"RMSNormalization", lowerRmsNorm, [](const LayerSpec&, Version) { return numberedSlots(1); }},
    {"UnitNormalization", lowerUnitNorm},
};

}  // namespace

std::span<const LayerKind> normalizationLayers() { return kNormalizationLayers; }

}  // namespace cellfuse::keras
