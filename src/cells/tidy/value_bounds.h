#pragma once

#include <unordered_map>

#include "cells/tidy/interval.h"

namespace cellfuse::cells {

/// What holds at every step of a cell, for all finite inputs of the model.
struct CellBounds {
  Interval h;
  /// An LSTM's cell state, before its own clip.
  Interval c;
  /// What goes into each of the activations.
  std::vector<Interval> arguments;
};

/// Proves bounds on values by interval arithmetic. The graph must not change meanwhile.
class ValueBounds {
 public:
  /// Of all elements.
  Interval of(const Value* value);
  const CellBounds& ofCell(const Node& node);

 private:
  Interval ofResult(const Node& node, int index);
  Interval ofProduct(const Node& node);

  std::unordered_map<const Value*, Interval> values_;
  std::unordered_map<const Node*, CellBounds> cells_;
  int depth_ = 0;
};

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
