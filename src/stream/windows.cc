#include <algorithm>
#include <cmath>

#include "ir/indexing.h"
#include "ops/infer/infer.h"
#include "ops/interpreter.h"
#include "ops/views.h"
#include "stream/planner.h"
#include "stream/strided_indices.h"

namespace cellfuse::stream {
namespace {

Ints entriesOf(Ints list, size_t count, int64_t otherwise) {
  list.resize(count, otherwise);
  return list;
}

// A convolution's or a pool's attributes with every padding written out, and none along time.
std::optional<Attributes> withoutPaddingOn(const Node& node, int timeAxis) {
  const op::Sliding sliding(node);
  const size_t axes = sliding.x()->rank() - 2;
  Ints pads(2 * axes);
  Ints extras = entriesOf(sliding.outputPadding(), axes, 0);
  for (size_t i = 0; i < axes; ++i) {
    const int axis = static_cast<int>(i) + 2;
    if (axis == timeAxis) continue;
    const std::optional<Window> window = sliding.window(axis);
    if (!window || pathOf(node.result(), 0, axis).is(AxisPath::Kind::Mixed)) return std::nullopt;
    pads[i] = window->before;
    pads[i + axes] = window->after;
    if (!node.is(Op::ConvTranspose)) continue;
    pads[i] = window->reach - 1 - window->before;
    const int64_t cut = window->reach - 1 - window->after;
    pads[i + axes] = std::max<int64_t>(cut, 0);
    extras[i] = std::max<int64_t>(-cut, 0);
  }
  Attributes attrs = node.attrs();
  attrs.erase("auto_pad");
  attrs.erase("output_shape");
  attrs.set("pads", pads);
  if (node.is(Op::ConvTranspose)) attrs.set("output_padding", extras);
  return attrs;
}

/// How many of the positions that a step is stretched to also read the step before, or the next.
struct Neighbours {
  int64_t before = 0;
  int64_t after = 0;
};

std::optional<Neighbours> neighboursOf(const op::Resize<Node>& resize, int64_t factor) {
  const op::Grid grid = resize.grid();
  const bool isNearest = resize.interpolation() == op::Interpolation::Nearest;
  if (grid == op::Grid::Other || (grid == op::Grid::AlignCorners && factor > 1) ||
      (!isNearest && resize.interpolation() != op::Interpolation::Linear && factor > 1))
    return std::nullopt;
  Neighbours neighbours;
  for (int64_t phase = 0; phase < factor; ++phase) {
    const double centre = (static_cast<double>(phase) + 0.5) / static_cast<double>(factor);
    const double source = grid == op::Grid::Asymmetric ? centre - 0.5 / static_cast<double>(factor)
                          : grid == op::Grid::PixelCentres ? centre
                                                           : centre - 0.5;
    // Ties and whole numbers must not hang on our own rounding.
    const double place = std::round(source * 0x1p30) / 0x1p30;
    double first = std::floor(place);
    double last = std::ceil(place);
    if (isNearest && resize.rounding() == op::Rounding::HalfDown) first = std::ceil(place - 0.5);
    if (isNearest && resize.rounding() == op::Rounding::HalfUp) first = std::floor(place + 0.5);
    if (isNearest && resize.rounding() == op::Rounding::Ceil) first = last;
    if (isNearest) last = first;
    neighbours.before += first < 0 ? 1 : 0;
    neighbours.after += last > 0 ? 1 : 0;
  }
  return neighbours;
}

// Row j of `x` is moved j steps later. The first rows - 1 steps of x are from the past.
Values delayedRows(Builder& b, Value* x, int rowAxis, int timeAxis, int64_t rows) {
  Values delayed;
  for (int64_t row = 0; row < rows; ++row)
    delayed.push_back(b.slice(b.slice(x, rowAxis, row, row + 1), timeAxis, rows - 1 - row,
                              row > 0 ? -row : kFarIndex));
  return delayed;
}

// How many steps at the end of `value` are zeros that a Pad has put there.
int64_t zerosAtEndOf(const Value* value, int axis) {
  for (const Node* node = value->producer(); node; node = value->producer()) {
    const std::optional<int> before = axisBefore(value, 0, axis);
    if (node->is(Op::Pad) && !before) {
      const op::Pad pad(*node);
      const bool padsZeros =
          pad.mode() == op::PadMode::Constant && (!pad.value() || isZeros(pad.value()));
      return padsZeros ? pad.paddingOf(axis).value_or(op::Padding()).after : 0;
    }
    if (!before || !has(node->op(), kSelects)) return 0;
    value = node->operand(0);
    axis = *before;
  }
  return 0;
}

// Overlaps of more frames than this are not written out one by one.
constexpr int64_t kMostOverlaps = 64;

}  // namespace

Result<const Signal*> Planner::strided(const Signal* x, int64_t stride) {
  CF_TRY(requireStride(*x, stride));
  const auto make = [=, axis = x->place.axis](Work& work, const Values& operands) -> Values {
    Builder& b = work.b;
    return {b.add(Op::Slice, {operands[0], b.ints({0}), b.ints({kFarIndex}), b.ints({axis}),
                              b.ints({stride})})};
  };
  return network_.windowed({x}, 1, stride, x->place, Cost::Moves, make);
}

// The share of each window that is not padding.
const Signal* Planner::sharesOfRealSteps(const Signal& x, const Window& window) {
  const int axis = x.place.axis;
  const int rank = x.type.shape.rank();
  const op::Sliding sliding(*network_.node);
  const auto alongTime = [&](int64_t number) {
    Ints list(rank - 2, 1);
    list[axis - 2] = number;
    return list;
  };
  Attributes attrs{{"kernel_shape", alongTime(sliding.kernel(axis).value())},
                   {"strides", alongTime(window.stride)}};
  if (sliding.dilation(axis) > 1) attrs.set("dilations", alongTime(sliding.dilation(axis)));
  const Tensor one = Tensor::filled(x.type.dtype, Ints(rank, 1), 1);
  const Signal* ones = repeated(constant(one), Type::of(one), x);
  const auto pool = [=](Work& work, const Values& operands) -> Values {
    // A window before the start has no real step.
    return {atLeast(Term(work.b, operands[0]).apply(Op::AveragePool, attrs), 1e-4)};
  };
  return network_.windowed({network_.joined({window.before}, ones, {window.after})}, window.reach,
                           window.stride, x.place, Cost::Computes, pool);
}

Status Planner::visitSliding(const Node& node, const Signal* x) {
  const int axis = x->place.axis;
  const AxisPath path = pathOf(node.result(), 0, axis);
  if (!path.is(AxisPath::Kind::Windowed) || (node.resultCount() > 1 && node.result(1)->isUsed()))
    return mixesSteps(node);
  Window window = path.window;
  CF_TRY(requireStride(*x, window.stride));
  if (node.is(Op::ConvTranspose)) return visitTransposed(node, x, window);
  CF_ASSIGN(Signals operands, withOtherOperands(node, x));

  const op::Sliding sliding(node);
  const std::optional<Attributes> attrs =
      node.is(Op::STFT) ? node.attrs() : withoutPaddingOn(node, axis);
  if (!attrs || (!node.is(Op::STFT) && sliding.window(axis) != window)) return mixesSteps(node);
  const bool leavesPaddingOut = node.is(Op::AveragePool) && !sliding.countsPadding();
  if (sliding.roundsUp() && !sliding.padsSame()) {
    // A last window that sticks out is taken too, unless it starts in the padding.
    const Dim room = x->place.length + window.before + window.after - window.reach;
    const Dim missing = (0 - floorDiv(0 - room, window.stride)) * window.stride - room;
    if (!missing.isConstant()) return mixesSteps(node);
    if (missing.value() > 0 && window.after + missing.value() < window.reach) {
      if (node.is(Op::AveragePool) && !leavesPaddingOut) return mixesSteps(node);
      window.after += missing.value();
    }
  }
  const Signal* lowest = node.is(Op::MaxPool)
                             ? constant(Tensor::scalar(DType::F64, -HUGE_VAL).cast(x->type.dtype))
                             : nullptr;
  CF_ASSIGN(operands[0], padded(x, {window.before, window.after}, op::PadMode::Constant, lowest));
  const auto make = [op = node.op(), attrs = *attrs](Work& work, const Values& values) {
    return Values{work.b.add(op, values, attrs)};
  };
  const Place place = Place::along(node.result(), path.to);
  const Signal* result =
      network_.windowed(operands, window.reach, window.stride, place, Cost::Computes, make);
  if (leavesPaddingOut && (window.before > 0 || window.after > 0)) {
    const auto divide = [](Work& work, const Values& values) {
      return Values{work.b.add(Op::Div, values)};
    };
    result =
        network_.stepwise({result, sharesOfRealSteps(*x, window)}, {place}, Cost::Computes, divide)
            .front();
  }
  bind(node.result(), result);
  return ok();
}

Status Planner::visitTransposed(const Node& node, const Signal* x, const Window& window) {
  const int axis = x->place.axis;
  const int64_t factor = window.spread;
  const std::optional<Attributes> unpadded = withoutPaddingOn(node, axis);
  if (!unpadded || window.before >= window.reach) return mixesSteps(node);
  CF_ASSIGN(Signals operands, withOtherOperands(node, x));
  // Steps of zeros add nothing, so with enough of them the ends are like the middle.
  const int64_t front = (window.reach - 1) / factor;
  const int64_t back = std::max<int64_t>(window.after, 0) / factor;
  operands[0] = network_.joined({front}, x, {back});
  const Spread how{
      factor, window.reach, front * factor + window.reach - 1 - window.before,
      (x->timing.extra - 1) * factor + window.before + window.after + 2 - window.reach};
  const auto make = [entry = axis - 2, given = *unpadded](Work& work, const Values& values,
                                                          int64_t cutFront, int64_t cutBack) {
    Attributes attrs = given;
    Ints pads = attrs.getInts("pads");
    Ints extras = attrs.getInts("output_padding");
    pads[entry] = cutFront;
    pads[entry + extras.size()] = std::max<int64_t>(cutBack, 0);
    extras[entry] = std::max<int64_t>(-cutBack, 0);
    attrs.set("pads", pads);
    attrs.set("output_padding", extras);
    return work.b.add(Op::ConvTranspose, values, attrs);
  };
  bind(node.result(), network_.spread(operands, how, Place::along(node.result(), axis), make));
  return ok();
}

Status Planner::visitResize(const Node& node, const Signal* x) {
  const op::Resize resize(node);
  const int axis = x->place.axis;
  const size_t entry = positionIn(resize.axes().value_or(Ints()), axis);
  const Tensor* scales = tensorOf(resize.scales());
  const bool isByScales = scales && std::cmp_less(entry, scales->size());
  Dims sizes = !isByScales && resize.sizes() ? resize.sizes()->contents().value_or(Dims()) : Dims();
  if (!isByScales && (entry >= sizes.size() || !resize.stretches())) return mixesSteps(node);
  const double scale = isByScales ? scales->doubleAt(static_cast<int64_t>(entry)) : 0;
  const Dim factor = !isByScales ? floorDiv(sizes[entry], x->place.length)
                     : scale >= 1 && scale <= 4096 && scale == std::floor(scale)
                         ? Dim(static_cast<int64_t>(scale))
                         : Dim();
  if (!factor.isConstant() || factor.value() < 1 || factor.value() > 4096 ||
      (!isByScales && !std::exchange(sizes[entry], 0).sameAs(x->place.length * factor)) ||
      !std::ranges::all_of(sizes, [&](const Dim& size) { return plan_.sizes.has(size); }))
    return mixesSteps(node);
  const int64_t times = factor.value();
  const std::optional<Neighbours> neighbours = neighboursOf(resize, times);
  if (!neighbours) return mixesSteps(node);

  if (!isByScales) {
    // Inference gives up unless all the sizes are constants.
    const Ints axes = resize.axes().value_or(Ints());
    Dims dims = x->type.shape.dims();
    for (size_t i = 0; i < std::min(axes.size(), sizes.size()); ++i) dims.at(axes[i]) = sizes[i];
    dims.at(axis) = x->place.length * times;
    node.result()->setType({x->type.dtype, dims});
  }

  const auto [lag, lead] = *neighbours;
  const int64_t front = lag > 0 ? 1 : 0;
  CF_ASSIGN(const Signal* steps, padded(x, {front, lead > 0 ? 1 : 0}, op::PadMode::Edge, nullptr));
  const auto make = [=, lag = lag, lead = lead, &node](Work& work, const Values& operands,
                                                       int64_t cutFront, int64_t cutBack) {
    Builder& b = work.b;
    Values wanted;
    for (const Dim& size : sizes) wanted.push_back(work.sizes.vectorOf(b, {size}));
    if (!isByScales) wanted[entry] = sizeOf(b, operands[0], axis) * static_cast<double>(times);
    const Values values = isByScales ? Values{operands[0], nullptr, op::Resize(node).scales()}
                                     : Values{operands[0], nullptr, nullptr, b.shapeFrom(wanted)};
    return work.crop(b.add(Op::Resize, values, node.attrs()), {axis}, cutFront - lead,
                     cutBack - lag);
  };
  const Spread how{times, times + lag + lead, front * times + lead, x->timing.extra * times};
  bind(node.result(), network_.spread({steps}, how, Place::along(node.result(), axis), make));
  return ok();
}

Status Planner::visitBlocks(const Node& node, const Signal* x) {
  const AxisPath path = pathOf(node.result(), 0, x->place.axis);
  if (!path.is(AxisPath::Kind::Windowed)) return mixesSteps(node);
  const int64_t block = path.window.reach;
  const Place place = Place::along(node.result(), path.to);
  const auto move = [&node](Work& work, const Values& operands) {
    return Values{work.b.add(node.op(), operands, node.attrs())};
  };
  if (node.is(Op::SpaceToDepth)) {
    CF_TRY(requireStride(*x, block));
    bind(node.result(), network_.windowed({x}, block, block, place, Cost::Moves, move));
  } else {
    bind(node.result(), network_.refined(x, block, place, move));
  }
  return ok();
}

// Gather(x, first + i * stride), where `first` lists the positions of one frame.
Result<bool> Planner::visitFraming(const Node& node, const Signal* x) {
  const Value* indices = node.operand(1);
  const Dim& length = x->place.length;
  std::optional<StridedIndices> frames;
  int own = 0;
  const auto spanOf = [&](const StridedIndices& one, int axis) {
    return (indices->shape()[axis] - 1) * one.step;
  };
  for (int axis = 0; axis < indices->rank(); ++axis) {
    const std::optional<StridedIndices> one = stridedIndicesOf(indices, axis);
    if (!one || one->step < 1 || one->first.size() == 0 ||
        (frames && provenAtMost(spanOf(*one, axis), spanOf(*frames, own))))
      continue;
    frames = one;
    own = axis;
  }
  if (!frames) return false;
  const auto [low, high] = std::ranges::minmax(frames->first.toInts());
  const int64_t stride = frames->step;
  const Dim unused = length - spanOf(*frames, own) - high - 1;
  if (low < 0 || !unused.isConstant() || unused.value() < 0 ||
      (length.isConstant() && 2 * (low + unused.value()) > length.value()))
    return false;
  CF_TRY(requireStride(*x, stride));

  const int axis = x->place.axis;
  const Tensor& first = frames->first;
  const Tensor offsets = compute(Op::Sub, {first, Tensor::fromInts(first.dtype(), {}, {low})});
  const auto make = [=, timing = Timing{x->timing.clock, x->timing.rate / stride}](
                        Work& work, const Values& operands) -> Values {
    Builder& b = work.b;
    Ints others = countingFrom(0, offsets.rank());
    std::erase(others, own);
    if (offsets.size() == 1 && stride == 1) {
      for (int64_t& other : others) other += axis;
      return {b.unsqueeze(operands[0], others)};
    }
    const Term starts = Term(b, b.iota(work.count(timing))) * static_cast<double>(stride);
    Value* all = starts.cast(offsets.dtype()).unsqueeze(others) + b.constant(offsets);
    return {b.add(Op::Gather, {operands[0], all}, {{"axis", axis}})};
  };
  const Signal* used = network_.cut(x, low, unused.value() / stride * stride);
  bind(node.result(),
       network_.windowed({used}, high - low + 1, stride, Place::along(node.result(), axis + own),
                         Cost::Computes, make));
  return true;
}

// TensorFlow's overlap-add moves each row of [rows, T] one step later than the row before: it joins
// the rows, and parts them again at the length T - 1. Zeros at their ends come round to the front.
Status Planner::visitSkew(const Node& slice) {
  const Node* join = slice.operand(0)->producer();
  const std::vector<Use>& uses = slice.result()->uses();
  if (!join || !isReshape(join->op()) || uses.size() != 1 || !uses[0].user->is(Op::Reshape) ||
      uses[0].operand != 0 || constantInt(op::Slice(slice).starts()) != 0)
    return mixesSteps(slice);
  const Signal* x = signalOf(join->operand(0));
  const int axis = x->place.axis;
  Dims dims = x->type.shape.dims();
  if (!x->is(Kind::Steps) || x->place.isMerged() || axis < 1 ||
      op::Slice(slice).loneAxis() != axis - 1 || !dims[axis - 1].isConstant() ||
      !slice.operand(0)->shape()[axis - 1].sameAs(dims[axis - 1] * dims[axis]))
    return mixesSteps(slice);
  const int64_t rows = dims[axis - 1].value();
  dims[axis] = dims[axis] - 1;
  Node& part = *uses[0].user;
  for (Node* between = slice.next(); between != part.next(); between = between->next())
    inferNode(*between);
  if (!part.result()->shape().sameAs(dims) || rows > kMostOverlaps ||
      zerosAtEndOf(join->operand(0), axis) < rows - 1)
    return mixesSteps(slice);
  const auto make = [=](Work& work, const Values& operands) -> Values {
    return {work.b.concat(delayedRows(work.b, operands[0], axis - 1, axis, rows), axis - 1)};
  };
  const Signal* steps = network_.joined({rows - 1}, network_.cut(x, 0, 1), {});
  bind(part.result(), network_.windowed({steps}, rows, 1, x->place, Cost::Computes, make));
  return ok();
}

// Overlap-add as PyTorch's fold: [B, C * frame, T] becomes an image of one row or column.
Status Planner::visitFold(const Node& node, const Signal* x) {
  const Dims image = node.operand(1)->contents().value_or(Dims());
  const Ints block = constantInts(node.operand(2)).value_or(Ints());
  const op::Sliding sliding(node);
  const Dim channelsAndFrame = x->type.shape[1];
  const auto isFlat = [](const Dim& size) { return size.is(1); };
  const auto entry = std::ranges::find_if_not(image, isFlat) - image.begin();
  if (x->place.axis != 2 || image.size() != block.size() || !channelsAndFrame.isConstant() ||
      std::ranges::count_if(image, isFlat) + 1 != std::ssize(image) ||
      sliding.pads() != Ints(sliding.pads().size()) || entryOf(sliding.dilations(), entry, 1) != 1)
    return mixesSteps(node);
  const int64_t frame = block[entry];
  const int64_t hop = entryOf(sliding.strides(), entry, 1);
  if (frame < 1 || hop < 1 || frame > hop * kMostOverlaps ||
      channelsAndFrame.value() % frame != 0 ||
      !image[entry].sameAs((x->place.length - 1) * hop + frame))
    return mixesSteps(node);
  const int64_t rows = (frame + hop - 1) / hop;
  const int64_t channels = channelsAndFrame.value() / frame;
  const Place place{static_cast<int>(entry) + 2};
  Ints shape(image.size() + 2, 1);
  shape[0] = 0;
  shape[1] = channels;
  shape[place.axis] = -1;
  const auto make = [=](Work& work, const Values& operands, int64_t front, int64_t back) {
    Builder& b = work.b;
    Value* frames = b.reshape(b.moveAxis(operands[0], 2, 1), {0, 0, channels, frame});
    frames = b.add(Op::Pad, {frames, b.ints({0, 0, 0, 0, 0, 0, 0, rows * hop - frame})});
    Value* sum =
        b.add(Op::Sum, delayedRows(b, b.reshape(frames, {0, 0, channels, rows, hop}), 3, 1, rows));
    const int64_t overlap = (rows - 1) * hop;
    return work.crop(b.reshape(b.moveAxis(sum, 1, 2), shape), place, front - overlap,
                     back - overlap);
  };
  const Spread how{hop, rows * hop, (rows - 1) * hop, (x->timing.extra - 1) * hop + frame};
  Dims dims = node.result()->shape().dims();
  dims.at(place.axis) = image[entry];
  node.result()->setType({x->type.dtype, dims});
  bind(node.result(),
       network_.spread({network_.joined({rows - 1}, x, {rows - 1})}, how, place, make));
  return ok();
}

}  // namespace cellfuse::stream
