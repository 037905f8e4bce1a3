#pragma once

#include <array>
#include <span>
#include <vector>

#include "quantize/grid.h"

namespace cellfuse::calibration {

/// What a range is chosen to do for the values that were seen.
enum class Fit : uint8_t {
  LeastSquares,
  /// It holds them all.
  Whole,
  /// The least sum of absolute errors, which gives up rare large values sooner.
  LeastAbsolute,
};

/// How often a tensor has values of each size. It has 16 bins to an octave, so it needs no range in
/// advance, and its memory does not grow with the number of values.
class Histogram {
 public:
  void add(std::span<const float> values);
  /// The values of `other`, clamped to `window`.
  void add(const Histogram& other, const Interval& window);

  /// Of the finite values.
  const Interval& seen() const { return seen_; }
  bool hasNonFinite() const { return hasNonFinite_; }
  /// Whether some values lie far below all the others, as masked logits do.
  bool hasFarNegatives() const;

  /// The range for a grid of 8 bits.
  Interval range(Fit fit, bool isSymmetric) const;

 private:
  struct Bin {
    double value;
    double count;
  };
  /// The bins from `first` on, by a magnitude's leading bits.
  struct Side {
    uint32_t first = 0;
    std::vector<double> counts;
  };

  void count(float value, double times);
  /// In rising order. Zeros are left out, since every grid has them.
  std::vector<Bin> bins() const;

  Interval seen_;
  bool hasNonFinite_ = false;
  std::array<Side, 2> sides_;  // By the sign bit.
};

}  // namespace cellfuse::calibration
