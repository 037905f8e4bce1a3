#pragma once

#include "cells/tidy/value_bounds.h"

namespace cellfuse::cells {

/// Weighted sums whose terms all lie in one interval.
class RowSums {
 public:
  RowSums() = default;
  /// One sum for each index of axis 0.
  explicit RowSums(const Tensor& weights);

  int64_t size() const { return std::ssize(positive_); }
  Interval of(int64_t row, const Interval& terms) const;

 private:
  std::vector<double> positive_;
  std::vector<double> negative_;
};

/// The bounds of a cell that starts from `h` and `c`, and takes at most `steps` steps.
CellBounds boundsOf(const CellSpec& spec, Interval x, Interval h, Interval c,
                    std::optional<int64_t> steps);

}  // namespace cellfuse::cells
