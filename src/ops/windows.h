#pragma once

#include "ops/layout.h"
#include "ops/view.h"

namespace cellfuse::op {

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower, Other };

/// The convolutions and pools. Their lists have entries for the axes from 2 on.
template <class Site>
struct Sliding {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto weights() const { return site.operand(1); }
  auto bias() const { return site.operand(2); }
  Ints kernelShape() const { return site.attrs().getInts("kernel_shape"); }
  Ints strides() const { return site.attrs().getInts("strides"); }
  Ints dilations() const { return site.attrs().getInts("dilations"); }
  Ints pads() const { return site.attrs().getInts("pads"); }
  Ints outputPadding() const { return site.attrs().getInts("output_padding"); }
  Ints outputShape() const { return site.attrs().getInts("output_shape"); }
  int64_t groups() const { return site.attrs().getInt("group", 1); }
  bool roundsUp() const { return site.attrs().getInt("ceil_mode") != 0; }
  bool countsPadding() const { return site.attrs().getInt("count_include_pad") != 0; }
  /// Of MaxPool's indices.
  bool isColumnMajor() const { return site.attrs().getInt("storage_order") != 0; }
  AutoPad autoPad() const {
    return choiceOf<AutoPad>(site.attrs(), "auto_pad",
                             {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  }
  bool padsSame() const {
    return autoPad() == AutoPad::SameUpper || autoPad() == AutoPad::SameLower;
  }

  // These take an axis of x.
  int64_t stride(int axis) const { return entryOf(strides(), axis - 2, 1); }
  int64_t dilation(int axis) const { return entryOf(dilations(), axis - 2, 1); }
  Dim kernel(int axis) const {
    return weights() && kernelShape().empty() ? sizeAlong(weights(), axis)
                                              : entryOf(kernelShape(), axis - 2, 0);
  }
  Dim reach(int axis) const { return (kernel(axis) - 1) * dilation(axis) + 1; }
  /// What the attribute "pads" says.
  Padding statedPadding(int axis) const {
    if (autoPad() == AutoPad::Valid) return {0, 0};
    return {entryOf(pads(), axis - 2, 0), entryOf(pads(), x()->rank() + axis - 4, 0)};
  }
  /// With the padding that it really has. Nothing if that depends on a size that is open.
  std::optional<Window> window(int axis) const;
};

/// cf.ChannelsLast, which also has the attributes of the operator that it stands for.
template <class Site>
struct ChannelsLast {
  const Site& site;
  auto x() const { return site.operand(0); }
  Op operation() const { return opNamed(site.attrs().getString("op")).value_or(Op::Foreign); }
  Ints sizes() const { return site.attrs().getInts("sizes"); }
  /// Of a ConvTranspose.
  auto resultShape() const { return site.operand(3); }
  // Of a Resize.
  auto heightAndWidth() const { return site.operand(1); }
  bool isLinear() const { return site.attrs().getInt("linear") != 0; }
  bool alignsCorners() const { return site.attrs().getInt("align_corners") != 0; }
  bool hasHalfPixels() const { return site.attrs().getInt("half_pixel") != 0; }
};

}  // namespace cellfuse::op
