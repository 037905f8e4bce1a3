#include "quantize/grid.h"

namespace cellfuse::calibration {

Interval Interval::of(const Tensor& floats) {
  Interval all;
  for (const float x : floats.data<float>()) all.add(std::isnan(x) ? everything() : Interval{x, x});
  return all;
}

bool Interval::add(const Interval& other) {
  const Interval before = *this;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  return *this != before;
}

Interval Interval::clampedTo(const Interval& window) const {
  if (isEmpty() || window.isEmpty()) return *this;
  return {std::clamp(low, window.low, window.high), std::clamp(high, window.low, window.high)};
}

Grid Grid::covering(Interval range, int bits, bool isSymmetric) {
  // Kernels multiply two scales in float32.
  constexpr double kLeastScale = 0x1p-60;
  constexpr double kMostScale = 0x1p60;
  range = range.withZero().clampedTo({-kMostScale, kMostScale});
  if (range.magnitude() == 0) range = {-1, 1};  // Nothing is known of what else it may be.
  Grid grid{bits};
  isSymmetric |= bits == 16;
  const double scale = isSymmetric ? range.magnitude() / grid.highest()
                                   : (range.high - range.low) / (grid.highest() - grid.lowest());
  grid.scale = static_cast<float>(std::max(scale, kLeastScale));
  if (!isSymmetric) grid.zero = grid.lowest() + static_cast<int>(std::lround(-range.low / scale));
  return grid;
}

Tensor Grid::levelsOf(const Tensor& floats) const {
  Tensor levels = Tensor::uninitialized(DType::F32, floats.dims());
  std::ranges::transform(floats.data<float>(), levels.mutableData<float>().begin(),
                         [this](float x) { return levelOf(x); });
  return levels.cast(dtype());
}

Tensor Grid::nearest(const Tensor& floats) const {
  Tensor rounded = Tensor::uninitialized(DType::F32, floats.dims());
  std::ranges::transform(floats.data<float>(), rounded.mutableData<float>().begin(),
                         [grid = *this](float x) { return grid.nearest(x); });
  return rounded;
}

}  // namespace cellfuse::calibration
