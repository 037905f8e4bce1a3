#include "quantize/levels.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "ir/indexing.h"

namespace cellfuse::quantize {
namespace {

constexpr int kLowestLevel = -128;
constexpr int kMostSteps = 255;

// The largest magnitude is a whole number of steps. It was rounded, so dividing it by that number
// may miss the step by the last bit or two.
std::optional<float> exactStepOf(std::span<const float> numbers) {
  float low = 0;
  float high = 0;
  for (const float x : numbers) {
    if (!std::isfinite(x)) return std::nullopt;
    low = std::min(low, x);
    high = std::max(high, x);
  }
  if (low == high) return 1;
  for (int count = 1; count <= kMostSteps; ++count) {
    const float near = std::max(-low, high) / static_cast<float>(count);
    const float below = std::nextafter(near, 0.0F);
    const float above = std::nextafter(near, INFINITY);
    for (const float step :
         {near, below, above, std::nextafter(below, 0.0F), std::nextafter(above, INFINITY)}) {
      const auto isOnGrid = [&](float x) { return std::rint(x / step) * step == x; };
      if (std::isnormal(step) && std::rint(high / step) - std::rint(low / step) <= kMostSteps &&
          std::ranges::all_of(numbers, isOnGrid))
        return step;
    }
  }
  return std::nullopt;
}

// The elements come in runs of `run`, which take turns among `groups` scales.
std::optional<Levels> levelsInGroups(const Tensor& weights, int64_t groups, int64_t run) {
  Levels levels{Tensor::uninitialized(DType::I8, weights.dims())};
  const std::span<const float> all = weights.data<float>();
  const std::span<int8_t> stored = levels.values.mutableData<int8_t>();
  std::vector<float> numbers(weights.size() / groups);
  for (int64_t group = 0; group < groups; ++group) {
    const auto place = [&](int64_t i) { return (i / run * groups + group) * run + i % run; };
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = all[place(i)];
    const std::optional<float> step = exactStepOf(numbers);
    if (!step) return std::nullopt;
    const auto stepsOf = [&](float x) { return std::lrint(x / *step); };
    const auto [low, high] = std::ranges::minmax(numbers);
    const int64_t zero = std::clamp<int64_t>(0, kLowestLevel - stepsOf(low),
                                             kLowestLevel + kMostSteps - stepsOf(high));
    for (int64_t i = 0; i < std::ssize(numbers); ++i)
      stored[place(i)] = static_cast<int8_t>(stepsOf(numbers[i]) + zero);
    levels.scales.push_back(*step);
    levels.zeroPoints.push_back(zero);
  }
  return levels;
}

}  // namespace

std::optional<Levels> exactLevelsOf(const Tensor& weights, int64_t fewestPerScale) {
  if (weights.size() < fewestPerScale) return std::nullopt;
  std::optional<Levels> levels = levelsInGroups(weights, 1, weights.size());
  for (int axis = 0; axis < weights.rank() && !levels; ++axis) {
    const int64_t groups = weights.dim(axis);
    if (groups == 1 || weights.size() / groups < fewestPerScale) continue;
    levels = levelsInGroups(weights, groups, stridesOf(weights.dims())[axis]);
    if (levels) levels->axis = axis;
  }
  return levels;
}

}  // namespace cellfuse::quantize
