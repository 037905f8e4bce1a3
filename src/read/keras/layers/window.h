#pragma once

#include "read/keras/call.h"

// What convolution and pooling share. ONNX's operators want the channels first.

namespace cellfuse::keras {

/// A setting with one positive entry for each spatial axis; a lone number serves all.
Ints perAxis(const Config& setting, int rank, int64_t otherwise = 1);

/// Between the layer's layout and channels first, where the channels are axis `channelAxis`.
Value* toChannelsFirst(Call& call, Value* x, int channelAxis = 1);
Value* fromChannelsFirst(Call& call, Value* x, int channelAxis = 1);

/// Resizes floats [B,H,W,C] to two i64 scalars, with the interpolation that a setting names.
Value* resizeImages(Call& call, Value* x, Value* height, Value* width,
                    const std::string& interpolation);

struct Window {
  Ints size;
  Ints strides;
  Ints dilations;
  std::string padding;  ///< "valid", "same", "causal" or "full".

  /// Reads the strides, dilations and padding of a layer whose window has this size.
  static Window of(const Call& call, Ints size);
  int64_t extent(size_t axis) const { return (size[axis] - 1) * dilations[axis] + 1; }

  /// The attributes of a convolution or pooling of x. Where they cannot say the padding, x is
  /// padded with `filler`; without one, that case is rejected.
  Attributes attributes(Builder& b, Value*& x, std::optional<double> filler) const;
};

/// Convolves x, channels first, with a kernel in Keras's layout, [size..., inputs, outputs].
Value* convolve(Call& call, Value* x, const Tensor& kernel, const Window& window, Value* bias,
                int64_t groups = 1);

}  // namespace cellfuse::keras
