#pragma once

#include "ops/view.h"

namespace cellfuse::op {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic, Other };
enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil, Other };
/// Where the positions of a Resize's result lie in its operand.
enum class Grid : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  PixelCentres,
  Other
};

template <class Site>
struct Resize {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto region() const { return site.operand(1); }
  auto scales() const { return site.operand(2); }
  auto sizes() const { return site.operand(3); }
  float cubicCoefficient() const { return site.attrs().getFloat("cubic_coeff_a", -0.75F); }
  bool excludesOutside() const { return site.attrs().getInt("exclude_outside") != 0; }
  bool antialiases() const { return site.attrs().getInt("antialias") != 0; }
  bool stretches() const {
    return site.attrs().getString("keep_aspect_ratio_policy", "stretch") == "stretch";
  }
  /// If it does not stretch: whether the sizes are the most that the result has, or the least.
  bool fitsInside() const {
    return site.attrs().getString("keep_aspect_ratio_policy") == "not_larger";
  }
  /// Whether it takes only the region. Its grid is then Other.
  bool crops() const {
    return site.attrs().getString("coordinate_transformation_mode") == "tf_crop_and_resize";
  }
  float valueOutside() const { return site.attrs().getFloat("extrapolation_value"); }
  Interpolation interpolation() const {
    return choiceOf<Interpolation>(site.attrs(), "mode", {"nearest", "linear", "cubic"});
  }
  Rounding rounding() const {
    return choiceOf<Rounding>(site.attrs(), "nearest_mode",
                              {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }
  Grid grid() const {
    return choiceOf<Grid>(site.attrs(), "coordinate_transformation_mode",
                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                           "align_corners", "asymmetric", "tf_half_pixel_for_nn"});
  }
  /// Those that the scales or sizes are for, counted from the front.
  std::optional<Ints> axes() const {
    if (!site.attrs().has("axes")) return countingFrom(0, x()->rank());
    return normalizeAxes(site.attrs().getInts("axes"), x()->rank());
  }
};

/// DepthToSpace and SpaceToDepth.
template <class Site>
struct Blocks {
  const Site& site;
  int64_t size() const { return site.attrs().getInt("blocksize"); }
  bool hasDepthOutermost() const { return site.attrs().getString("mode") == "CRD"; }
};

}  // namespace cellfuse::op
