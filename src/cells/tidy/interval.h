#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/cell.h"

namespace cellfuse::cells {

/// The numbers that a finite float32 may be. By default, all of them.
struct Interval {
  static constexpr double kLargest = std::numeric_limits<float>::max();

  double low = -kLargest;
  double high = kLargest;

  /// Between two numbers in any order. Not a number says nothing.
  static Interval between(double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return {};
    return {std::clamp(std::min(a, b), -kLargest, kLargest),
            std::clamp(std::max(a, b), -kLargest, kLargest)};
  }
  static Interval only(double number) { return between(number, number); }

  double magnitude() const { return std::max(-low, high); }
  bool contains(const Interval& other) const { return low <= other.low && other.high <= high; }
};

inline Interval join(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

inline Interval operator+(const Interval& a, const Interval& b) {
  return Interval::between(a.low + b.low, a.high + b.high);
}

inline Interval operator-(const Interval& a, const Interval& b) {
  return Interval::between(a.low - b.high, a.high - b.low);
}

inline Interval operator*(const Interval& a, const Interval& b) {
  return join(Interval::between(a.low * b.low, a.low * b.high),
              Interval::between(a.high * b.low, a.high * b.high));
}

inline Interval clipped(const Interval& x, std::optional<float> limit) {
  if (!limit) return x;
  const auto clip = [&](double number) {
    return std::min<double>(std::max<double>(number, -*limit), *limit);
  };
  return Interval::between(clip(x.low), clip(x.high));
}

/// Every activation is monotonic on either side of one point.
inline Interval apply(const Activation& f, const Interval& x) {
  const auto at = [&](double number) { return Interval::only(f(static_cast<float>(number))); };
  const float bend = f.kind == Activation::Kind::ThresholdedRelu ? f.alpha : 0;
  const Interval ends = join(at(x.low), at(x.high));
  if (!x.contains(Interval::only(bend))) return ends;
  return join(ends, join(at(bend), at(std::nextafter(bend, INFINITY))));
}

}  // namespace cellfuse::cells
