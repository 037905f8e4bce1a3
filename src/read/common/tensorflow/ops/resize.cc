#include "read/common/tensorflow/ops/resize.h"

#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

// One axis. Positions are computed as TensorFlow does, in float: where one falls exactly between
// two pixels, runtimes round Resize's differently.
struct Axis {
  Builder& b;
  int index;
  Term size;       // The source's, as a float.
  Term positions;  // Of the result's pixels. On a half-pixel grid, the source's first spans 0 to 1.

  static Axis of(Builder& b, Value* x, int index, Value* count, PixelGrid grid) {
    const Term from = sizeOf(b, x, index).cast(DType::F32);
    const Term to = Term(b, count).cast(DType::F32);
    const Term scale = grid == PixelGrid::AlignedCorners
                           ? (from - 1) / (to - 1).apply(Op::Max, to.number(1))
                           : from / to;
    const Term pixels = Term(b, b.iota(count)).cast(DType::F32);
    return {b, index, from, (grid == PixelGrid::HalfPixel ? pixels + 0.5 : pixels) * scale};
  }

  Term bounded(Term pixels) const {
    return pixels.apply(Op::Max, size.number(0)).apply(Op::Min, size - 1);
  }

  Term take(Value* x, Term pixels) const {
    return {b, b.add(Op::Gather, {x, bounded(pixels).cast(DType::I64)}, {{"axis", index}})};
  }
};

Value* nearest(Value* x, const Axis& axis, PixelGrid grid) {
  return axis.take(x, grid == PixelGrid::AlignedCorners ? axis.positions + 0.5 : axis.positions);
}

// Resize's cubic mode will not do: TensorFlow looks its weights up, at the nearest 1/1024 pixel.
Value* bicubic(Value* x, const Axis& axis, PixelGrid grid) {
  constexpr double kSteps = 1024;
  const bool isHalfPixel = grid == PixelGrid::HalfPixel;
  const double a = isHalfPixel ? -0.5 : -0.75;
  const Term position = isHalfPixel ? axis.positions - 0.5 : axis.positions;
  const Term left = position.apply(Op::Floor);
  const Term offset = ((position - left) * kSteps).apply(Op::Round) / kSteps;

  std::vector<Term> weights;
  for (int tap = -1; tap <= 2; ++tap) {
    const Term d = tap <= 0 ? offset - tap : tap - offset;
    const Term weight = tap == 0 || tap == 1 ? ((a + 2) * d - (a + 3)) * d * d + 1
                                             : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
    // On the half-pixel grid what lies outside does not count; on the others the edge repeats.
    const Term isInside = axis.bounded(left + tap).apply(Op::Equal, left + tap);
    weights.push_back(isHalfPixel ? where(isInside, weight, weight.number(0)) : weight);
  }
  const Term total = weights[0] + weights[1] + weights[2] + weights[3];
  const auto term = [&](int tap) {
    const Term weight = isHalfPixel ? weights[tap + 1] / total : weights[tap + 1];
    return axis.take(x, left + tap)
        .apply(Op::Mul, appendUnitAxes(axis.b, weight, 1, 3 - axis.index));
  };
  Term sum = term(-1);
  for (int tap = 0; tap <= 2; ++tap) sum = sum + term(tap);
  return sum;
}

Value* bilinear(Builder& b, Value* x, Value* height, Value* width, PixelGrid grid) {
  const std::string coordinates = grid == PixelGrid::HalfPixel        ? "half_pixel"
                                  : grid == PixelGrid::AlignedCorners ? "align_corners"
                                                                      : "asymmetric";
  Value* sizes = b.shapeFrom({b.sizeOf(x, 0), b.sizeOf(x, 3), height, width});
  Value* y =
      b.add(Op::Resize, {b.transpose(x, {0, 3, 1, 2}), nullptr, nullptr, sizes},
            {{"mode", std::string("linear")}, {"coordinate_transformation_mode", coordinates}});
  return b.transpose(y, {0, 2, 3, 1});
}

}  // namespace

Value* resizeImages(Builder& b, Value* x, Value* height, Value* width, Interpolation interpolation,
                    PixelGrid grid) {
  if (interpolation != Interpolation::Nearest) x = b.cast(x, DType::F32);
  if (interpolation == Interpolation::Bilinear) return bilinear(b, x, height, width, grid);
  for (const int index : {1, 2}) {
    const Axis axis = Axis::of(b, x, index, index == 1 ? height : width, grid);
    x = interpolation == Interpolation::Nearest ? nearest(x, axis, grid) : bicubic(x, axis, grid);
  }
  return x;
}

}  // namespace cellfuse::tf
