#pragma once

#include <optional>

#include "ir/tensor.h"

namespace cellfuse::quantize {

/// A matrix in which row i is values[i] * scales[i].
struct Int8Rows {
  Tensor values;  ///< i8[n,k]
  Tensor scales;  ///< f32[n]

  Tensor restored() const;
  int64_t bytes() const { return std::ssize(values.bytes()) + std::ssize(scales.bytes()); }
};

/// ONNX Runtime's products need some room to spare.
enum class RowUse : uint8_t { Plain, DotProduct };

/// Quantises a float32 matrix. Nothing if an element is not finite.
std::optional<Int8Rows> quantizeRows(const Tensor& matrix, RowUse use);

/// What is left of a float32 tensor after DynamicQuantizeLinear of each `width` elements in turn.
Tensor roundedToBytes(const Tensor& x, int64_t width);

}  // namespace cellfuse::quantize
