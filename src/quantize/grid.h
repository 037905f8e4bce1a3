#pragma once

#include <algorithm>
#include <cmath>
#include <compare>

#include "ir/tensor.h"

namespace cellfuse::calibration {

/// Closed, and empty until something is added.
struct Interval {
  double low = INFINITY;
  double high = -INFINITY;

  static Interval everything() { return {-INFINITY, INFINITY}; }
  static Interval of(const Tensor& floats);

  bool isEmpty() const { return low > high; }
  double magnitude() const { return isEmpty() ? 0 : std::max(-low, high); }
  /// Grows to hold `other`. Returns whether it had to.
  bool add(const Interval& other);
  Interval withZero() const { return {std::min(low, 0.0), std::max(high, 0.0)}; }
  /// Where its numbers end up if they are clamped to `window`. An empty window clamps nothing.
  Interval clampedTo(const Interval& window) const;
  bool operator==(const Interval&) const = default;
};

/// The numbers scale * (level - zero), for the levels of a signed integer of 8 or 16 bits.
struct Grid {
  int bits = 8;
  float scale = 1;
  int zero = 0;

  /// The finest one that holds `range` and 0. With 16 bits it is always symmetric.
  static Grid covering(Interval range, int bits, bool isSymmetric = false);

  DType dtype() const { return bits == 8 ? DType::I8 : DType::I16; }
  int lowest() const { return -(1 << (bits - 1)); }
  int highest() const { return -lowest() - 1; }
  Interval span() const {
    return {double{scale} * (lowest() - zero), double{scale} * (highest() - zero)};
  }
  Grid withScaleWithin(double least, double most = INFINITY) const {
    return {bits, static_cast<float>(std::clamp<double>(scale, least, most)), zero};
  }

  /// Halves go away from zero, and NaN to the lowest level.
  float levelOf(float x) const {
    const float steps = std::min(std::max(static_cast<float>(lowest() - zero), x / scale),
                                 static_cast<float>(highest() - zero));
    return static_cast<float>(static_cast<int>(steps + std::copysign(0.5F, steps)) + zero);
  }
  float nearest(float x) const { return (levelOf(x) - static_cast<float>(zero)) * scale; }
  Tensor levelsOf(const Tensor& floats) const;
  Tensor nearest(const Tensor& floats) const;

  auto operator<=>(const Grid&) const = default;
};

}  // namespace cellfuse::calibration
