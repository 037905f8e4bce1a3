#include <numeric>

#include "targets/tflite/integer/rewrite/rewriter.h"

// The operators without weights. The limits on scales below are those past which a kernel of
// LiteRT, XNNPACK or Micro aborts or overflows.

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

// The finest scale that the result of `code` may have, for inputs of the scales a and b.
double leastScaleOf(Builtin code, int bits, double a, double b) {
  constexpr double kJustAbove = 1.01;
  switch (code) {
    case ADD:
    case SUB:
      return std::max(a, b) / (bits == 8 ? 128 : kMostGainOfWideSum);
    case MUL:
      return a * b * (bits == 8 ? 1.0 / 128 : kJustAbove);
    case BATCH_MATMUL:
      return a * b * kJustAbove;
    case SUM:  // At an equal scale, LiteRT adds the integers as they are.
      return a * kJustAbove;
    default:
      return a / 64;
  }
}

// The integer with which the levels of `grid` compare as their numbers do with `number`.
int64_t thresholdOf(double number, const Grid& grid, Builtin code, bool isFirst) {
  constexpr double kFar = 1 << 20;
  constexpr double kRoundingError = 1e-2;
  const double steps = std::clamp(number / grid.scale, -kFar, kFar);
  const bool isNearest =
      code == EQUAL || code == NOT_EQUAL || std::abs(steps - std::round(steps)) < kRoundingError;
  const bool roundsDown = (code == GREATER || code == LESS_EQUAL) != isFirst;
  return grid.zero + static_cast<int64_t>(isNearest    ? std::round(steps)
                                          : roundsDown ? std::floor(steps)
                                                       : std::ceil(steps));
}

}  // namespace

bool Rewriter::addMove(Operator op, int mostBits) {
  int bits = 0;
  for (const Id id : op.outputs) bits = std::max(bits, formats_.bitsOf(wireOf(id)));
  if (bits == 16 && mostBits == 8 && plan_.bits == 8) bits = 8;
  if (bits > mostBits) return false;
  Ids data = op.inputs;
  std::erase_if(data, [&](Id id) { return !hasFloats(id); });
  // The parts of a split have one grid, and only that of the whole suits them all.
  Grid grid = formats_.gridOf(wireOf(op.outputs.size() > 1 ? data[0] : op.outputs[0]), bits);
  const std::optional<Grid> held = heldOn(data[0]);
  if (held && held->bits == bits &&
      std::ranges::all_of(data, [&](Id id) { return heldOn(id) == held; }))
    grid = *held;
  for (Id& id : op.inputs)
    if (hasFloats(id)) id = on(id, grid);

  const bool isWideOnMicro = flow_.runtime == Runtime::Micro && bits == 16;
  if (isWideOnMicro && isAmong(op.code, {GATHER, REDUCE_MAX, TRANSPOSE})) {
    const Id found = op.code == GATHER      ? sliceInsteadOfGather(op)
                     : op.code == TRANSPOSE ? slicesInsteadOfTranspose(op)
                                            : poolInsteadOfMaximum(op);
    holders_[op.outputs[0]] = reshaped(found, source(op.outputs[0]).type.shape);
    return true;
  }
  if (isWideOnMicro && op.code == FILL) {
    op.code = BROADCAST_TO;
    std::swap(op.inputs[0], op.inputs[1]);
  }
  appendOn(std::move(op), grid);
  return true;
}

Id Rewriter::sliceInsteadOfGather(const Operator& op) {
  Ints sizes = slot(op.inputs[0]).type.shape.constant().value();
  Ints unit(sizes.size());
  const int64_t axis = op.options.getInt("axis");
  sizes[axis] = unit[axis] = 1;
  const auto appendOnInts = [&](Builtin code, const Ids& inputs, const Shape& shape) {
    const Id result = result_.add({Type{DType::I32, shape}});
    result_.operators.push_back({.code = code, .inputs = inputs, .outputs = {result}, .loc = loc_});
    return result;
  };
  Id place = op.inputs[1];
  if (slot(place).type.shape.rank() > 1)
    place = appendOnInts(RESHAPE, {place, addInts({1})}, Dims{1});
  const Id begin = appendOnInts(MUL, {place, addInts(unit)}, Dims{std::ssize(unit)});
  return append(SLICE, {op.inputs[0], begin, addInts(sizes)}, Shape::of(sizes));
}

Id Rewriter::slicesInsteadOfTranspose(const Operator& op) {
  const int axis = shortMovingAxisOf(op, result_).value();
  const Ints perm = slot(op.inputs[1]).data.value().toInts();
  const int64_t newAxis = std::ranges::find(perm, axis) - perm.begin();
  const Shape& result = source(op.outputs[0]).type.shape;
  Ints before = slot(op.inputs[0]).type.shape.constant().value();
  Ints after = result.constant().value();
  const int64_t count = std::exchange(before[axis], 1);
  after[newAxis] = 1;
  Ids parts;
  for (Ints begin(before.size()); begin[axis] < count; ++begin[axis])
    parts.push_back(
        reshaped(append(SLICE, {op.inputs[0], addInts(begin), addInts(before)}, Shape::of(before)),
                 Shape::of(after)));
  return append(CONCATENATION, parts, result, {}, {{"axis", newAxis}});
}

Id Rewriter::poolInsteadOfMaximum(const Operator& op) {
  const Ints sizes = slot(op.inputs[0]).type.shape.constant().value();
  const int rank = static_cast<int>(sizes.size());
  const auto axis = sizes.begin() + normalizeAxis(slot(op.inputs[1]).data->intAt(0), rank).value();
  const int64_t outer = std::accumulate(sizes.begin(), axis, int64_t{1}, std::multiplies());
  const int64_t inner = std::accumulate(axis + 1, sizes.end(), int64_t{1}, std::multiplies());
  return append(MAX_POOL_2D, {reshaped(op.inputs[0], Dims{1, outer, *axis, inner})},
                Dims{1, outer, 1, inner}, {},
                {{"kernel_shape", Ints{1, *axis}}, {"strides", Ints{1, 1}}});
}

void Rewriter::addArithmetic(Operator op, int bits) {
  std::vector<double> scales;
  for (Id& id : op.inputs) {
    if (!hasFloats(id)) continue;
    id = inBits(id, bits);
    scales.push_back(gridOf(slot(id)).scale);
  }
  if (bits == 16) op.options.set("any_scales", 1);
  const Grid grid = formats_.gridOf(wireOf(op.outputs[0]), bits);
  appendOn(op, grid.withScaleWithin(std::max(leastScaleOf(op.code, bits, scales[0], scales.back()),
                                             leastScaleFor(op.activation))));
}

// A grid that ends at a bound clamps by itself. Micro's RELU has no 16 bits, and its RELU6 takes no
// notice of the result's grid, so the others are MAXIMUM and MINIMUM.
void Rewriter::addClamp(Operator op, int bits) {
  const Id result = op.outputs[0];
  const Grid grid = formats_.gridOf(wireOf(result), bits);
  const std::optional<Bounds> bounds = boundsOf(op, flow_.program.subgraphs[index_]);
  if (!bounds) {
    for (Id& id : op.inputs) id = on(id, grid);
    return appendOn(std::move(op), grid);
  }
  Id x = on(op.inputs[bounds->input], grid);
  const auto hold = [&](Builtin code, double bound, int end) {
    const Tensor number = Tensor::scalar(DType::F32, bound);
    if (grid.levelsOf(number).intAt(0) != end)
      x = append(code, {x, addConstant(number, grid)}, source(result).type.shape);
  };
  hold(MAXIMUM, bounds->range.low, grid.lowest());
  hold(MINIMUM, bounds->range.high, grid.highest());
  holders_[result] = x;
}

void Rewriter::addFunction(Operator op, int bits) {
  constexpr double kLeastScale = 0x1p-20;
  const Id x = op.inputs[0];
  const double most = bits == 8 && op.code != LOGISTIC && op.code != TANH ? INFINITY : 0.5;
  op.inputs[0] = on(x, gridOf(slot(inBits(x, bits))).withScaleWithin(kLeastScale, most));
  const Grid grid = resultGridOf(op.code, bits);
  appendOn(std::move(op), grid);
}

// The quantised kernels rescale both sides in a way that loses small scales and aborts on large
// ones. So the stored integers are compared.
bool Rewriter::addComparison(Operator op) {
  const size_t place = numberIn(source(op.inputs[1])) ? 1 : 0;
  const Slot& constant = source(op.inputs[place]);
  const double number = numberIn(constant).value();
  const Id x = op.inputs[1 - place];
  std::optional<Grid> grid = heldOn(x);
  if (const Survey::OfWire& facts = survey_.wires[wireOf(x)];
      !grid && !facts.isComputed && std::isfinite(number)) {
    // An input is rounded once more for this, finely around the number. Saturating does no harm.
    const double size = facts.seen.magnitude() > 0 ? facts.seen.magnitude() : 1;
    grid = Grid{16, static_cast<float>(std::max(std::abs(number) * 0x1p-14, size * 0x1p-20))};
  }
  if (!grid) return false;
  const Id levels = result_.add({Type{DType::I32, source(x).type.shape}});
  const Id stored = on(x, *grid);
  result_.operators.push_back({.code = CAST, .inputs = {stored}, .outputs = {levels}, .loc = loc_});
  op.inputs[1 - place] = levels;
  op.inputs[place] = addConstant(Tensor::fromInts(
      DType::I32, constant.data.value().dims(), {thresholdOf(number, *grid, op.code, place == 0)}));
  result_.operators.push_back(std::move(op));
  return true;
}

bool Rewriter::addInspection(Operator op) {
  const Id x = op.inputs[0];
  const bool isInput = !heldOn(x) && !survey_.wires[wireOf(x)].isComputed &&
                       !survey_.wires[wireOf(x)].isIndex && !plan_.onlyLayer;
  if (op.code != SHAPE && !heldOn(x)) return false;
  op.inputs[0] = op.code != SHAPE ? inBits(x, 8) : isInput ? inBits(x, plan_.bits) : holders_[x];
  result_.operators.push_back(std::move(op));
  return true;
}

}  // namespace cellfuse::tflite_writer::integer
