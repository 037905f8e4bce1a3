#include "ops/images.h"

#include "ops/definition.h"

namespace cellfuse::ops {
namespace {

// Resize

std::optional<Shape> ofResize(const Node& node) {
  const op::Resize resize(node);
  const Tensor* scales = tensorOf(resize.scales());
  Dims dims = resize.x()->shape().dims();
  if (!scales || dims.empty() || scales->size() != std::ssize(dims) ||
      resize.axes() != countingFrom(0, scales->size()) || resize.grid() == op::Grid::Other)
    return std::nullopt;
  for (int64_t axis = 0; axis < scales->size(); ++axis) {
    const double scale = scales->doubleAt(axis);
    if (!(scale >= 1 && scale <= 1024) || scale != std::floor(scale)) return std::nullopt;
    dims[axis] = dims[axis] * static_cast<int64_t>(scale);
  }
  return dims;
}

AxisPath resizedAxes(const AxisQuery& query) {
  const op::Resize resize(query.node);
  const std::optional<Ints> axes = resize.axes();
  if (query.operand != 0 || !axes || !contains(*axes, query.axis)) return allBut(query, axes);
  const Tensor* scales = tensorOf(resize.scales());
  const auto entry = static_cast<int64_t>(positionIn(*axes, query.axis));
  const bool shifts = resize.grid() == op::Grid::PixelCentres || resize.grid() == op::Grid::Other;
  return AxisPath::carriedIf(
      scales && entry < scales->size() && scales->doubleAt(entry) == 1 && !shifts, query.axis);
}

/// One axis of a Resize. Runtimes compute its positions in float32, and ties depend on that.
struct Stretch {
  float from, to, scale;
  float start = 0, end = 1;  ///< Of a crop, as shares of the axis.

  float sourceOf(op::Grid grid, float place) const {
    const float centre = (place + 0.5F) / scale;
    if (grid == op::Grid::Other)
      return to > 1 ? start * (from - 1) + place * (end - start) * (from - 1) / (to - 1)
                    : (start + end) * (from - 1) / 2;
    if (grid == op::Grid::Asymmetric) return place / scale;
    if (grid == op::Grid::AlignCorners) return to > 1 ? place * (from - 1) / (to - 1) : 0;
    if (grid == op::Grid::PixelCentres) return centre;
    if (grid == op::Grid::PytorchHalfPixel && to <= 1) return 0;
    return centre - 0.5F + (grid == op::Grid::HalfPixelSymmetric ? (from - to / scale) / 2 : 0);
  }
};

double rounded(op::Rounding rounding, double place) {
  if (rounding == op::Rounding::Floor) return std::floor(place);
  if (rounding == op::Rounding::Ceil) return std::ceil(place);
  return rounding == op::Rounding::HalfUp ? std::floor(place + 0.5) : std::ceil(place - 0.5);
}

// The triangle, or Keys' cubic kernel.
double weightAt(const op::Resize<Call>& resize, double distance) {
  if (resize.interpolation() == op::Interpolation::Linear) return std::max(1 - distance, 0.0);
  const double a = resize.cubicCoefficient();
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

// The positions that `place` is interpolated from, with their weights. None outside a crop.
std::vector<std::pair<int64_t, double>> tapsOf(const op::Resize<Call>& resize,
                                               const Stretch& stretch, int64_t place) {
  const double source = stretch.sourceOf(resize.grid(), static_cast<float>(place));
  if (resize.crops() && !(source >= 0 && source <= stretch.from - 1)) return {};
  const auto inside = [&](double at) {
    return static_cast<int64_t>(std::clamp<double>(at, 0, stretch.from - 1));
  };
  if (resize.interpolation() == op::Interpolation::Nearest)
    return {{inside(rounded(resize.rounding(), source)), 1}};
  const double width = resize.antialiases() ? std::max(1 / stretch.scale, 1.0F) : 1;
  std::vector<std::pair<int64_t, double>> taps;
  double total = 0;
  for (auto at = static_cast<int64_t>(std::floor(source - 2 * width));
       static_cast<double>(at) <= source + 2 * width; ++at) {
    const auto position = static_cast<double>(at);
    const double weight = weightAt(resize, std::abs(position - source) / width);
    if (weight != 0 && (!resize.excludesOutside() || inside(position) == at))
      total += taps.emplace_back(inside(position), weight).second;
  }
  for (auto& tap : taps) tap.second /= total;
  return taps;
}

std::vector<Stretch> stretchesOf(const op::Resize<Call>& resize, const Ints& axes) {
  const bool hasSizes = resize.sizes() && resize.sizes()->size() > 0;
  const Doubles numbers = numeric(hasSizes ? resize.sizes() : resize.scales()).toDoubles();
  const Doubles region = resize.crops() ? floats(resize.region()).toDoubles() : Doubles();
  require(numbers.size() == axes.size() && (!resize.crops() || region.size() == 2 * axes.size()),
          "its parameters do not fit its axes");
  std::vector<Stretch> all;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<float>(resize.x()->dims()[axes[i]]);
    const auto stated = static_cast<float>(numbers[i]);
    all.push_back(hasSizes ? Stretch{from, stated, stated / from}
                           : Stretch{from, std::floor(from * stated), stated});
    if (!resize.crops()) continue;
    all.back().start = static_cast<float>(region[i]);
    all.back().end = static_cast<float>(region[i + axes.size()]);
  }
  if (!hasSizes || resize.stretches()) return all;
  const auto [least, most] = std::ranges::minmax(all, {}, &Stretch::scale);
  for (Stretch& stretch : all) {
    stretch.scale = (resize.fitsInside() ? least : most).scale;
    stretch.to = std::round(stretch.from * stretch.scale);
  }
  return all;
}

Tensors resize(const Call& call) {
  const op::Resize given(call);
  Tensor x = numeric(given.x());
  require(given.grid() != op::Grid::Other || given.crops(), "its coordinates are unknown");
  requireSupport(
      x.size() > 0 && (isFloat(x.dtype()) || given.interpolation() == op::Interpolation::Nearest),
      "the kernel takes no empty tensor, and interpolates only floats");
  const Ints axes = checkedAxes(given.axes());
  const std::vector<Stretch> stretches = stretchesOf(given, axes);
  const double outside = given.valueOutside();
  for (size_t i = 0; i < axes.size(); ++i) {
    const Stretch& stretch = stretches[i];
    requireSupport(stretch.to >= 1 && stretch.to < 0x1p20 && stretch.from < 0x1p20,
                   "a size is out of range");
    if (stretch.scale == 1 && stretch.start == 0 && stretch.end == 1) continue;
    std::vector<std::vector<std::pair<int64_t, double>>> taps(static_cast<size_t>(stretch.to));
    for (int64_t place = 0; place < std::ssize(taps); ++place)
      taps[place] = tapsOf(given, stretch, place);
    x = mapLanes(call, x, {axes[i]}, {std::ssize(taps)}, x.dtype(),
                 [&](std::span<const double> lane, std::span<double> to) {
                   for (size_t place = 0; place < to.size(); ++place) {
                     if (taps[place].empty()) to[place] = outside;
                     for (const auto& [at, weight] : taps[place]) to[place] += lane[at] * weight;
                   }
                 });
  }
  return {x};
}

// DepthToSpace and SpaceToDepth

AxisPath blockAxes(const AxisQuery& query) {
  const int64_t block = op::Blocks(query.node).size();
  if (query.axis < 2 || block < 1) return onlyBatchAxis(query);
  return AxisPath::windowed(query.axis, query.node.is(Op::SpaceToDepth)
                                            ? Window{block, block}
                                            : Window{block, 1, block - 1, block - 1, block});
}

Tensors moveBlocks(const Call& call) {
  const Tensor& x = call[0];
  const int64_t block = op::Blocks(call).size();
  require(x.rank() == 4 && block > 0 && block < (1 << 15), "it takes an image and a block size");
  const bool isDepthOuter = op::Blocks(call).hasDepthOutermost();
  const auto [batch, depth, height, width] = std::array{x.dim(0), x.dim(1), x.dim(2), x.dim(3)};
  const Ints toSpace = isDepthOuter ? Ints{0, 1, 4, 2, 5, 3} : Ints{0, 3, 4, 1, 5, 2};
  if (call.op() == Op::SpaceToDepth) {
    const Tensor blocks = withDims(x, {batch, depth, height / block, block, width / block, block});
    return {withDims(transposed(call, blocks, inversePermutation(toSpace)),
                     {batch, depth * block * block, height / block, width / block})};
  }
  const int64_t rest = depth / block / block;
  const Tensor blocks = withDims(x, isDepthOuter ? Ints{batch, rest, block, block, height, width}
                                                 : Ints{batch, block, block, rest, height, width});
  return {
      withDims(transposed(call, blocks, toSpace), {batch, rest, height * block, width * block})};
}

}  // namespace

void defineImages(Definitions& table) {
  using enum Op;
  table.add({Resize}, {kNeverFolded, shaped<ofResize>, resizedAxes, {}, resize});
  table.add({DepthToSpace, SpaceToDepth}, {.axes = blockAxes, .kernel = moveBlocks});
}

}  // namespace cellfuse::ops
