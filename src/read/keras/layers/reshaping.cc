#include <algorithm>
#include <limits>

#include "ir/indexing.h"
#include "read/keras/layers/math.h"
#include "read/keras/layers/table.h"
#include "read/keras/layers/window.h"

namespace cellfuse::keras {
namespace {

Value* inputOfRank(Call& call, int least, int most = std::numeric_limits<int>::max()) {
  Value* x = call.input().value;
  if (x->rank() < least || x->rank() > most)
    malformed("{} cannot take an input of the shape {}", call.layer.className, x->shape().str());
  return x;
}

Value* imageOf(Call& call) {
  const int rank = call.layer.spatialRank() + 2;
  return inputOfRank(call, rank, rank);
}

/// Keeps the batch axis, and works out a -1 in `sizes` where it can.
Value* reshapeRows(Builder& b, Value* x, Ints sizes) {
  const Dims& dims = x->shape().dims();
  const Dim row = Shape(Dims(dims.begin() + 1, dims.end())).elementCount();
  Ints others = sizes;
  const auto open = std::erase(others, -1);
  const auto count = checkedElementCount(others);
  if (open > 1 || !count || *count == 0 ||
      (row.isConstant() && (open == 1 ? row.value() % *count != 0 : row.value() != *count)))
    malformed("rows of {} do not fit the target shape", x->shape().str());
  if (row.isConstant()) std::ranges::replace(sizes, -1, row.value() / *count);
  sizes.insert(sizes.begin(), 0);
  return b.reshape(x, sizes);
}

KerasTensors lowerFlatten(Call& call) {
  Value* x = inputOfRank(call, 1);
  if (call.channelsFirst() && x->rank() > 2) x = call.b.moveAxis(x, 1, x->rank() - 1);
  return Call::droppingMask(reshapeRows(call.b, x, {-1}));
}

KerasTensors lowerReshape(Call& call) {
  return Call::droppingMask(
      reshapeRows(call.b, inputOfRank(call, 1), call.config.at("target_shape").integers()));
}

KerasTensors lowerPermute(Call& call) {
  Ints order = call.config.at("dims").integers();
  order.insert(order.begin(), 0);
  Value* x = call.input().value;
  if (!std::ranges::is_permutation(order, countingFrom(0, x->rank())))
    malformed("its dims do not permute the axes of {}", x->shape().str());
  return Call::droppingMask(call.b.transpose(x, order));
}

KerasTensors lowerRepeatVector(Call& call) {
  Builder& b = call.b;
  const Ints multiples{1, perAxis(call.config.at("n"), 1)[0], 1};
  return Call::droppingMask(
      b.add(Op::Tile, {b.unsqueeze(inputOfRank(call, 2, 2), {1}), b.ints(multiples)}));
}

/// Before and after each spatial axis. A lone number stands for both.
std::vector<std::pair<int64_t, int64_t>> marginsOf(const Config& setting, int rank) {
  const auto pairOf = [](const Config& entry) {
    const Ints both = entry.integers();
    if (both.empty() || both.size() > 2 || std::ranges::min(both) < 0)
      malformed("a margin is not one or two numbers from 0 up");
    return std::pair(both.front(), both.back());
  };
  std::vector<std::pair<int64_t, int64_t>> margins;
  if (!setting.is(Config::Kind::List) || (rank == 1 && setting.items().size() == 2)) {
    margins.assign(rank, pairOf(setting));
  } else {
    for (const Config& entry : setting.items()) margins.push_back(pairOf(entry));
  }
  if (std::ssize(margins) != rank) malformed("it needs margins for {} axes", rank);
  return margins;
}

KerasTensors lowerZeroPadding(Call& call) {
  Value* x = imageOf(call);
  Ints pads(2 * static_cast<size_t>(x->rank()));
  int axis = call.channelsFirst() ? 2 : 1;
  for (const auto& [before, after] : marginsOf(call.config.at("padding"), x->rank() - 2)) {
    pads[axis] = before;
    pads[x->rank() + axis++] = after;
  }
  return Call::droppingMask(call.b.add(Op::Pad, {x, call.b.ints(pads)}));
}

KerasTensors lowerCropping(Call& call) {
  Value* x = imageOf(call);
  int axis = call.channelsFirst() ? 2 : 1;
  for (const auto& [before, after] : marginsOf(call.config.at("cropping"), x->rank() - 2))
    x = call.b.slice(x, axis++, before, after > 0 ? -after : std::numeric_limits<int64_t>::max());
  return Call::droppingMask(x);
}

KerasTensors lowerUpSampling(Call& call) {
  Builder& b = call.b;
  Value* x = imageOf(call);
  const Ints factors = perAxis(call.config["size"], x->rank() - 2, 2);
  const std::string interpolation = call.config["interpolation"].text("nearest");
  if (interpolation == "nearest") {
    int axis = call.channelsFirst() ? 2 : 1;
    for (const int64_t factor : factors) x = repeatEach(b, x, axis++, factor);
    return Call::droppingMask(x);
  }
  if (x->rank() != 4) malformed("only images can be interpolated");
  x = call.channelsFirst() ? b.moveAxis(call.floats(), 1, 3) : call.floats();
  const auto enlarged = [&](int axis) {
    return b.add(Op::Mul, {b.sizeOf(x, axis), b.intScalar(factors[axis - 1])});
  };
  Value* height = enlarged(1);
  Value* resized = resizeImages(call, x, height, enlarged(2), interpolation);
  return Call::droppingMask(call.channelsFirst() ? b.moveAxis(resized, 3, 1) : resized);
}

constexpr LayerKind kReshapingLayers[] = {
    {"Cropping1D Cropping2D Cropping3D", lowerCropping},
    {"Flatten", lowerFlatten},
    {"Permute", lowerPermute},
    {"RepeatVector", lowerRepeatVector},
    {"Reshape", lowerReshape},
    {"UpSampling1D UpSampling2D UpSampling3D", lowerUpSampling},
    {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", lowerZeroPadding},
};

}  // namespace

std::span<const LayerKind> reshapingLayers() { return kReshapingLayers; }

}  // namespace cellfuse::keras
