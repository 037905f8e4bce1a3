#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "ir/graph.h"

// Interval arithmetic on the integers of a graph of primitives.

namespace cellfuse::tflite_writer {

/// Of all elements of a tensor.
struct Bounds {
  double low = 0;
  double high = 0;

  static Bounds within(double magnitude) { return {-magnitude, magnitude}; }
  static Bounds of(const Tensor& tensor);
  static Bounds of(DType dtype);

  double magnitude() const { return std::max(-low, high); }
  bool fits(DType dtype) const { return (*this | of(dtype)) == of(dtype); }
  /// The least that hold both.
  Bounds operator|(const Bounds& other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  bool operator==(const Bounds&) const = default;
};

/// The bounds of the integer results of a node without regions. `unknown` stands for those that do
/// not follow from its integer operands, as when it rounds floats.
Bounds boundsAfter(const Node& node, const std::function<Bounds(const Value*)>& boundsOf,
                   const Bounds& unknown);

/// What the nearest producers of an integer tell, given that it fits int32.
Bounds nearbyBoundsOf(const Value* value);

/// How many elements of its operand a reduction or a CumSum takes together, at most. It is 1 for
/// other operators, and if a size is open.
double termCountOf(const Node& node);

}  // namespace cellfuse::tflite_writer
