#include <algorithm>
#include <cmath>

#include "ir/indexing.h"
#include "ops/query.h"
#include "targets/lower/expansions.h"
#include "targets/lower/signal.h"
#include "targets/lower/window.h"

// Resize, DepthToSpace, SpaceToDepth and LRN.

namespace cellfuse::lowering {
namespace {

// One axis that a Resize changes.
struct Stretch {
  int axis;
  Term from, to;  // i64
  Term scale;     // f32
  bool isExact;   // The scale is to / from, with nothing rounded off.
};

std::optional<std::vector<Stretch>> stretchesOf(Builder& b, const op::Resize<Node>& resize) {
  Value* x = resize.x();
  Value* scales = resize.scales();
  Value* sizes = resize.sizes();
  const std::optional<Ints> axes = resize.axes();
  if (!axes || (!scales && !sizes)) return std::nullopt;
  std::vector<Stretch> stretches;
  for (int i = 0; i < std::ssize(*axes); ++i) {
    const int axis = static_cast<int>((*axes)[i]);
    const Term from = sizeOf(b, x, axis);
    const Term given(b, b.pick(sizes ? sizes : scales, 0, i));
    if (sizes) {
      if (scalarContents(given).sameAs(x->shape()[axis])) continue;
      stretches.push_back(
          {axis, from, given, given.cast(DType::F32) / from.cast(DType::F32), true});
      continue;
    }
    const std::optional<double> scale = constantScalar(given);
    if (scale == 1.0) continue;
    const bool isWhole = scale && *scale == std::floor(*scale);
    const Term real = from.cast(DType::F32) * given;
    const Term to = isWhole ? from * *scale : real.cast(DType::I64);
    const bool isExact =
        isWhole || (real->constant() && constantScalar(real) == constantScalar(to));
    stretches.push_back({axis, from, to, given, isExact});
  }
  return stretches;
}

// Where each position of the result lies in the input.
Term sourcesOf(const Stretch& stretch, op::Grid grid) {
  const Term places = positions(stretch.to).cast(DType::F32);
  const Term from = stretch.from.cast(DType::F32);
  const Term to = stretch.to.cast(DType::F32);
  if (grid == op::Grid::Asymmetric) return places / stretch.scale;
  if (grid == op::Grid::AlignCorners) return places * (from - 1) / atLeast(to - 1, 1);
  const Term centres = (places + 0.5) / stretch.scale;
  if (grid == op::Grid::PixelCentres) return centres;
  if (grid == op::Grid::HalfPixel) return centres - 0.5;
  if (grid == op::Grid::PytorchHalfPixel) return (centres - 0.5) * atMost(to - 1, 1);
  return centres - 0.5 + (from - to / stretch.scale) * 0.5;
}

Term nearest(const Term& sources, op::Rounding rounding) {
  if (rounding == op::Rounding::Floor) return sources.apply(Op::Floor);
  if (rounding == op::Rounding::Ceil) return sources.apply(Op::Ceil);
  if (rounding == op::Rounding::HalfUp) return (sources + 0.5).apply(Op::Floor);
  return (sources - 0.5).apply(Op::Ceil);
}

// Keys' kernel at a distance of at most 1, or of 1 to 2.
Term cubicWeight(const Term& distance, bool isNear, double a) {
  if (isNear) return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}

Term interpolate(const Term& x, const Stretch& stretch, const Term& sources,
                 const op::Resize<Node>& resize) {
  Builder& b = x.builder();
  const Term last = (stretch.from - 1).cast(DType::F32);
  const auto inside = [&](const Term& places) { return atLeast(places, 0).apply(Op::Min, last); };
  const auto at = [&](const Term& places) {
    return Term(b,
                b.add(Op::Gather, {x, inside(places).cast(DType::I32)}, {{"axis", stretch.axis}}));
  };
  const auto spread = [&](const Term& weights) { return along(weights, stretch.axis, x->rank()); };
  const op::Interpolation mode = resize.interpolation();
  if (mode == op::Interpolation::Nearest) return at(nearest(sources, resize.rounding()));

  const Term below = sources.apply(Op::Floor);
  const Term fraction = sources - below;
  if (mode == op::Interpolation::Linear)
    return at(below) * spread(1 - fraction) + at(below + 1) * spread(fraction);

  std::optional<Term> sum, total;
  for (const int tap : {-1, 0, 1, 2}) {
    const Term places = below + tap;
    Term weight = cubicWeight((fraction - tap).apply(Op::Abs), tap == 0 || tap == 1,
                              resize.cubicCoefficient());
    if (resize.excludesOutside()) weight = weight * equal(places, inside(places)).cast(DType::F32);
    const Term part = at(places) * spread(weight);
    sum = sum ? *sum + part : part;
    total = total ? *total + weight : weight;
  }
  return resize.excludesOutside() ? *sum / spread(*total) : *sum;
}

// The options with which the builtin gives the same, if there are any.
std::optional<Attributes> builtinOptions(const std::vector<Stretch>& stretches,
                                         const op::Resize<Node>& resize) {
  const op::Grid grid = resize.grid();
  const op::Interpolation mode = resize.interpolation();
  const auto all = [&](auto test) { return std::ranges::all_of(stretches, test); };
  if (!all([](const Stretch& s) { return s.axis >= 2 && s.isExact; })) return std::nullopt;
  const bool repeats = all([](const Stretch& s) {
    const std::optional<double> scale = constantScalar(s.scale);
    return scale && *scale == std::floor(*scale);
  });
  if (mode == op::Interpolation::Nearest) {
    const op::Rounding rounding = resize.rounding();
    const bool floors = grid == op::Grid::Asymmetric
                            ? rounding == op::Rounding::Floor
                            : grid == op::Grid::HalfPixel && (rounding == op::Rounding::HalfDown ||
                                                              rounding == op::Rounding::HalfUp);
    if (!repeats || !floors) return std::nullopt;
    return Attributes{{"half_pixel", 1}};
  }
  const bool isHalfPixel =
      grid == op::Grid::HalfPixel || (grid == op::Grid::PytorchHalfPixel && repeats);
  if (mode != op::Interpolation::Linear ||
      (!isHalfPixel && grid != op::Grid::Asymmetric && grid != op::Grid::AlignCorners))
    return std::nullopt;
  return Attributes{{"linear", 1},
                    {"half_pixel", isHalfPixel},
                    {"align_corners", grid == op::Grid::AlignCorners}};
}

Value* resize(Builder& b, const Node& node, bool hasBuiltin) {
  const op::Resize given(node);
  Term x(b, given.x());
  const std::optional<std::vector<Stretch>> stretches = stretchesOf(b, given);
  if (!stretches || !given.stretches() || given.antialiases() || given.grid() == op::Grid::Other ||
      (x->dtype() != DType::F32 && given.interpolation() != op::Interpolation::Nearest))
    return nullptr;
  if (stretches->empty()) return x;

  const std::optional<Attributes> options = builtinOptions(*stretches, given);
  if (hasBuiltin && options && x->dtype() == DType::F32 && x->rank() <= 4) {
    const bool isLine = x->rank() == 3;
    Value* image = toChannelsLast(b, x);
    if (isLine) image = b.unsqueeze(image, {1});
    Values size{b.sizeOf(image, 1), b.sizeOf(image, 2)};
    for (const Stretch& stretch : *stretches) size[stretch.axis - (isLine ? 1 : 2)] = stretch.to;
    const Dims sizes{image->shape()[0], scalarContents(size[0]), scalarContents(size[1]),
                     image->shape()[3]};
    image = channelsLast(b, Op::Resize, {image, b.shapeFrom(size)}, sizes, *options);
    return toChannelsFirst(b, isLine ? b.squeeze(image, {1}) : image);
  }
  for (const Stretch& stretch : *stretches)
    x = interpolate(x, stretch, sourcesOf(stretch, given.grid()), given);
  return x;
}

Value* moveBlocks(Builder& b, const Node& node) {
  const int64_t block = op::Blocks(node).size();
  if (node.operand(0)->rank() != 4 || block < 1 || block >= kFarIndex) return nullptr;
  Value* x = toChannelsLast(b, node.operand(0));
  const Shape shape = x->shape();
  const int64_t area = block * block;
  const bool depthIsOuter = op::Blocks(node).hasDepthOutermost();
  const Attributes attrs{{"blocksize", block}};
  if (node.is(Op::SpaceToDepth)) {
    if (depthIsOuter) return nullptr;
    const Dims sizes{shape[0], floorDiv(shape[1], block), floorDiv(shape[2], block),
                     shape[3] * area};
    return toChannelsFirst(b, channelsLast(b, node.op(), {x}, sizes, attrs));
  }
  const Dim depth = floorDiv(shape[3], area);
  if (depthIsOuter && !depth.is(1)) {
    Value* table = b.reshape(positions(sizeOf(b, x, 3)), {-1, area});
    x = b.add(Op::Gather, {x, b.reshape(b.transpose(table, {1, 0}), {-1})}, {{"axis", 3}});
  }
  const Dims sizes{shape[0], shape[1] * block, shape[2] * block, depth};
  return toChannelsFirst(b, channelsLast(b, node.op(), {x}, sizes, attrs));
}

Value* localResponse(Builder& b, const Node& node) {
  // The builtin's window reaches equally far both ways.
  if (node.operand(0)->rank() != 4 || op::LRN(node).size() % 2 == 0) return nullptr;
  Value* x = toChannelsLast(b, node.operand(0));
  return toChannelsFirst(b, channelsLast(b, Op::LRN, {x}, x->shape().dims(), node.attrs()));
}

}  // namespace

Values expandImage(Builder& b, const Node& node) {
  if (node.is(Op::DepthToSpace) || node.is(Op::SpaceToDepth)) return only(moveBlocks(b, node));
  if (node.is(Op::LRN)) return only(localResponse(b, node));
  return only(node.is(Op::Resize) && node.operand(0)->rank() > 0 ? resize(b, node, true) : nullptr);
}

Values expandResizeByGathers(Builder& b, const Node& node) {
  return only(node.is(Op::Resize) && node.operand(0)->rank() > 0 ? resize(b, node, false)
                                                                 : nullptr);
}

}  // namespace cellfuse::lowering
