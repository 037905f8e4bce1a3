#pragma once

#include "rewrite/builder.h"

// TensorFlow's ways to resize images, which Keras's layers use too.

namespace cellfuse::tf {

enum class Interpolation : uint8_t { Nearest, Bilinear, Bicubic };

/// Where the result's pixels lie on the source.
enum class PixelGrid : uint8_t { FromOrigin, AlignedCorners, HalfPixel };

/// Resizes x: [B,H,W,C] to two i64 scalars. The result is f32, unless the nearest pixel is taken.
Value* resizeImages(Builder& b, Value* x, Value* height, Value* width, Interpolation interpolation,
                    PixelGrid grid);

}  // namespace cellfuse::tf
