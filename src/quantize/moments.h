#pragma once

#include <span>
#include <vector>

#include "ir/tensor.h"

namespace cellfuse::calibration {

/// The sum of x x' over the vectors x that a matrix multiplies.
class Moments {
 public:
  /// Past this, they would take too much memory and time.
  static constexpr int64_t kMostWidth = 1024;

  explicit Moments(int64_t width);

  int64_t width() const { return width_; }
  /// Whole vectors, one after the other.
  void add(std::span<const float> vectors);

  /// The int8 levels of `matrix`, whose rows have these `scales`. The columns are rounded one after
  /// the other, each so that it makes up for the errors before it on inputs like those added. That
  /// is Babai's nearest plane, as in GPTQ.
  Tensor levelsOf(const Tensor& matrix, std::span<const float> scales);

 private:
  void flush();
  /// The transposed Cholesky factor of the damped sums.
  std::vector<double> factor();

  int64_t width_;
  int64_t count_ = 0;
  std::vector<double> sums_;
  /// Vectors wait here as columns, because one product of many is much faster.
  std::vector<double> waiting_;
};

}  // namespace cellfuse::calibration
