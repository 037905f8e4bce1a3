#pragma once

#include <functional>
#include <optional>

#include "rewrite/builder.h"

// For a target that has its own way with Fourier transforms and with resampling.

namespace cellfuse::lowering {

/// A DFT with this attribute is the target's own primitive, and stays as it is.
inline constexpr const char* kPrimitiveMark = "primitive";

struct Transform {
  int64_t length;
  bool inverse;
  bool oneSided;
  /// Of the input: 1 if it is real, and 2 if it is complex.
  int64_t parts;

  int64_t bins() const { return length / 2 + 1; }
  bool givesReals() const { return inverse && oneSided; }
  int64_t inputs() const { return givesReals() ? bins() : length; }
  int64_t outputs() const { return oneSided && !inverse ? bins() : length; }
  int64_t outputParts() const { return givesReals() ? 1 : 2; }
};

/// What a DFT computes, if it is in float32 or float64, has a fixed length, and is not marked.
std::optional<Transform> transformOf(const Node& dft);

/// The DFT's result. `compute` gets its input as [..., inputs, parts], padded or cropped, and
/// returns the outputs of each row in any shape.
Value* transformRows(Builder& b, const Node& dft, const Transform& transform,
                     const std::function<Value*(Value*)>& compute);

/// An Expansion of a Resize that never makes cf.ChannelsLast.
Values expandResizeByGathers(Builder& b, const Node& node);

}  // namespace cellfuse::lowering
