#include <limits>

#include "ir/indexing.h"
#include "read/keras/layers/math.h"
#include "read/keras/layers/table.h"
#include "read/keras/layers/window.h"

namespace cellfuse::keras {
namespace {

template <Op kOp>
KerasTensors lowerPooling(Call& call) {
  const int rank = call.layer.spatialRank();
  Value* x = toChannelsFirst(call, call.floatsOfRank(rank + 2));
  Window window = Window::of(call, perAxis(call.config["pool_size"], rank, 2));
  if (call.config["strides"].isNull()) window.strides = window.size;
  if (call.context.fromTheano && window.padding != "valid")
    unsupported("Theano's padded pooling cannot be converted");
  const auto filler =
      kOp == Op::MaxPool ? std::optional(-std::numeric_limits<double>::infinity()) : std::nullopt;
  Attributes attrs = window.attributes(call.b, x, filler);
  return Call::droppingMask(fromChannelsFirst(call, call.b.add(kOp, {x}, std::move(attrs))));
}

template <Op kOp>
KerasTensors lowerGlobal(Call& call) {
  Builder& b = call.b;
  const int rank = call.layer.spatialRank();
  const Term x{b, call.floatsOfRank(rank + 2)};
  const Ints axes = countingFrom(call.channelsFirst() ? 2 : 1, rank);
  const bool keepDims = call.config["keepdims"].flag();
  Value* mask = kOp == Op::ReduceMean && rank == 1 ? call.mask() : nullptr;
  if (!mask) return Call::droppingMask(x.reduce(kOp, axes, keepDims));

  if (mask->rank() != 2) malformed("its mask has the shape {}", mask->shape().str());
  mask = b.unsqueeze(mask, {call.channelsFirst() ? 1 : 2});
  const Term count = x.with(b.cast(mask, call.dtype())).reduce(Op::ReduceSum, axes, keepDims);
  return Call::droppingMask(x.keptWhere(mask, 0.0).reduce(Op::ReduceSum, axes, keepDims) / count);
}

/// Output i of n covers the inputs from floor(i * length / n) up to ceil((i + 1) * length / n).
template <Op kOp>
KerasTensors lowerAdaptive(Call& call) {
  constexpr int64_t kMostOutputs = 4096;
  Builder& b = call.b;
  const int rank = call.layer.spatialRank();
  Term x{b, call.floatsOfRank(rank + 2)};
  int64_t axis = call.channelsFirst() ? 2 : 1;
  for (const int64_t outputs : perAxis(call.config.at("output_size"), rank)) {
    if (outputs > kMostOutputs) unsupported("it has more than {} outputs on an axis", kMostOutputs);
    const Term length{b, b.sizeOf(x, axis)};
    const auto n = static_cast<double>(outputs);
    Values parts;
    for (int64_t output = 0; output < outputs; ++output) {
      const auto i = static_cast<double>(output);
      Value* part = b.sliceBetween(x, axis, length * i / n, (length * (i + 1) + (n - 1)) / n);
      parts.push_back(x.with(part).reduce(kOp, {axis}));
    }
    x = b.concat(parts, axis++);
  }
  return Call::droppingMask(x);
}

constexpr LayerKind kPoolingLayers[] = {
    {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D",
     lowerAdaptive<Op::ReduceMean>},
    {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D",
     lowerAdaptive<Op::ReduceMax>},
    {"AveragePooling1D AveragePooling2D AveragePooling3D", lowerPooling<Op::AveragePool>},
    {"GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D",
     lowerGlobal<Op::ReduceMean>},
    {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", lowerGlobal<Op::ReduceMax>},
    {"MaxPooling1D MaxPooling2D MaxPooling3D", lowerPooling<Op::MaxPool>},
};

}  // namespace

std::span<const LayerKind> poolingLayers() { return kPoolingLayers; }

}  // namespace cellfuse::keras
