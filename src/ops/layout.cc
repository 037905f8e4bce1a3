#include "ops/layout.h"

#include <numeric>

#include "ops/definition.h"

namespace cellfuse {

Ints permutationOf(const Node& transpose) {
  Ints perm = op::Transpose(transpose).statedPermutation();
  const int rank = transpose.operand(0)->rank();
  Ints axes(rank >= 0 ? rank : perm.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (perm.empty()) return axes;
  return std::ranges::is_permutation(perm, axes) ? perm : Ints();
}

namespace ops {
namespace {

// Transpose

Shape ofTranspose(const Node& node) {
  const Ints perm = permutationOf(node);
  if (perm.empty() && node.operand(0)->rank() != 0) return {};
  Dims dims;
  for (const int64_t axis : perm) dims.push_back(node.operand(0)->shape()[axis]);
  return dims;
}

AxisPath transposedAxes(const AxisQuery& query) {
  const Ints perm = permutationOf(query.node);
  return perm.empty() ? AxisPath() : AxisPath::carried(inversePermutation(perm)[query.axis]);
}

Tensors transpose(const Call& call) {
  Ints reversed = countingFrom(0, call[0].rank());
  std::ranges::reverse(reversed);
  const Ints perm = op::Transpose(call).statedPermutation();
  return {transposed(call, call[0], perm.empty() ? reversed : perm)};
}

// Slice, Flip and Split

Dim clampedBound(const Dim& bound, const Dim& size) {
  if (provenAtMost(kFarIndex, bound)) return size;
  if (provenAtMost(bound, -kFarIndex)) return 0;
  if (provenAtMost(0, bound)) return minOf(bound, size);
  return provenAtMost(bound, -1) ? maxOf(size + bound, 0) : Dim();
}

Dim slicedSize(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (!step.isConstant() || step.is(0)) return {};
  if (size.isConstant() && start.isConstant() && end.isConstant())
    return sliceRange(size.value(), start.value(), end.value(), step.value()).count;
  if (step.value() > 0) {
    const Dim distance = maxOf(clampedBound(end, size) - clampedBound(start, size), 0);
    return floorDiv(distance + step - 1, step);
  }
  const bool takesAll =
      (start.is(-1) || provenAtMost(kFarIndex, start)) && provenAtMost(end, -kFarIndex);
  return takesAll && step.is(-1) ? size : Dim();
}

Shape ofSlice(const Node& node) {
  const op::Slice slice(node);
  const Shape& shape = slice.x()->shape();
  if (!shape.hasRank()) return {};
  const Shape starts = listed(slice.starts());
  const Shape ends = listed(slice.ends());
  const Shape steps = listed(slice.stepList());
  const auto axes = slice.axes();
  if (!axes || !starts.hasRank() || starts.rank() > shape.rank())
    return Shape::ofRank(shape.rank());
  Dims dims = shape.dims();
  for (int i = 0; i < std::ssize(*axes); ++i) {
    Dim& size = dims[(*axes)[i]];
    size = slicedSize(size, starts[i], ends[i], slice.stepList() ? steps[i] : 1);
  }
  return dims;
}

AxisPath slicedAxes(const AxisQuery& query) {
  const op::Slice slice(query.node);
  const std::optional<Ints> axes = slice.axes();
  if (query.operand != 0 || !axes || !contains(*axes, query.axis)) return allBut(query, axes);
  const auto entry = static_cast<int64_t>(positionIn(*axes, query.axis));
  const Dim start = listed(slice.starts())[entry];
  const Dim end = listed(slice.ends())[entry];
  const int64_t step = entryOf(slice.steps().value_or(Ints()), entry, 0);
  const bool endsFromBack = end.isConstant() && (end.value() < 0 || end.value() >= kFarIndex);
  if (!start.isConstant() || start.value() < 0 || step < 1 || !endsFromBack)
    return AxisPath::mixed(query.axis);
  return AxisPath::windowed(query.axis,
                            {1, step, -start.value(), std::min<int64_t>(end.value(), 0)});
}

Tensor sliceAxes(const Call& call, const Ints& axes, const std::vector<IndexRange>& ranges) {
  Ints dims = call[0].dims();
  Ints strides = stridesOf(dims);
  int64_t offset = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    offset += ranges[i].start * strides[axes[i]];
    strides[axes[i]] *= ranges[i].step;
    dims[axes[i]] = ranges[i].count;
  }
  return strided(call, call[0], dims, offset, strides);
}

Tensors slice(const Call& call) {
  const op::Slice given(call);
  const Ints starts = integers(given.starts());
  const Ints ends = integers(given.ends());
  const size_t count = starts.size();
  const Ints axes = checkedAxes(given.axes());
  const Ints steps = given.steps().value_or(Ints());
  require(
      ends.size() == count && axes.size() == count && steps.size() == count && !contains(steps, 0),
      "the bounds do not fit each other");
  std::vector<IndexRange> ranges(count);
  for (size_t i = 0; i < count; ++i)
    ranges[i] = sliceRange(call[0].dims()[axes[i]], starts[i], ends[i], steps[i]);
  return {sliceAxes(call, axes, ranges)};
}

Tensors flip(const Call& call) {
  const int64_t length = call[0].dim(call.axis());
  return {sliceAxes(call, {call.axis()}, {{length - 1, -1, length}})};
}

std::optional<Types> ofSplit(const Node& node) {
  const Value* x = node.operand(0);
  Types parts(node.resultCount(), {x->dtype(), {}});
  const std::optional<int> axis = axisOf(node);
  if (!axis || parts.empty()) return parts;
  const Dim total = x->shape()[*axis];
  const Dim each = floorDiv(total + (node.resultCount() - 1), node.resultCount());
  const Shape sizes = listed(node.operand(1));
  for (int i = 0; i < node.resultCount(); ++i) {
    Dims dims = x->shape().dims();
    dims[*axis] = node.operand(1) ? sizes[i] : i + 1 < node.resultCount() ? each : total - each * i;
    parts[i].shape = dims;
  }
  return parts;
}

Tensors split(const Call& call) {
  const int64_t length = call[0].dim(call.axis());
  require(call.resultCount > 0, "it has no results");
  Tensors parts;
  int64_t start = 0;
  for (const int64_t part :
       call.operand(1) ? integers(call.operand(1)) : evenSplit(length, call.resultCount)) {
    require(part >= 0 && part <= length - start, "the parts do not add up");
    parts.push_back(sliceAxes(call, {call.axis()}, {{start, 1, part}}));
    start += part;
  }
  require(start == length, "the parts do not add up");
  return parts;
}

// Concat

// Two sizes that must be equal if the model is to run: the more telling one.
Dim sharper(const Dim& a, const Dim& b) { return !a.isKnown() || b.isConstant() ? b : a; }

Shape ofConcat(const Node& node) {
  int rank = -1;
  for (const Value* part : node.operands()) rank = std::max(rank, part->rank());
  const std::optional<int> joined = normalizeAxis(statedAxisOf(node), rank);
  if (!joined) return {};
  Dims dims(rank);
  dims[*joined] = 0;
  // ONNX Runtime ignores the other sizes of an empty part, so one that cannot be empty is asked
  // first.
  Values parts = node.operands();
  std::ranges::stable_partition(
      parts, [&](const Value* part) { return provenAtMost(1, part->shape()[*joined]); });
  for (const Value* part : parts) {
    if (part->shape()[*joined].is(0)) continue;
    for (int axis = 0; axis < rank; ++axis) {
      const Dim size = part->shape()[axis];
      dims[axis] = axis == *joined ? dims[axis] + size : sharper(dims[axis], size);
    }
  }
  for (int axis = 0; axis < rank; ++axis)
    if (!dims[axis].isKnown() && axis != *joined) dims[axis] = node.operand(0)->shape()[axis];
  return dims;
}

AxisPath joinedAxes(const AxisQuery& query) {
  const std::optional<int> joined = normalizeAxis(statedAxisOf(query.node), query.rank());
  return joined ? AxisPath::carriedIf(query.axis != *joined, query.axis) : AxisPath();
}

Tensors concat(const Call& call) {
  const int axis = call.axis();
  // As in ONNX Runtime, the other sizes of an empty part do not count.
  std::vector<const Tensor*> parts;
  for (int i = 0; i < call.operandCount(); ++i) {
    require(call[i].rank() == call[0].rank() && call[i].dtype() == call[0].dtype(),
            "the types differ");
    if (call[i].dim(axis) > 0) parts.push_back(&call[i]);
  }
  Ints dims = (parts.empty() ? call[0] : *parts[0]).dims();
  dims[axis] = 0;
  for (const Tensor* part : parts) {
    Ints others = part->dims();
    others[axis] = dims[axis] += others[axis];
    require(others == dims, "the shapes differ");
  }
  Tensor result = call.allocate(call[0].dtype(), dims);
  const AroundAxis around(dims, axis);
  int64_t at = 0;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (const Tensor* part : parts) {
      const int64_t run = part->dim(axis) * around.inner;
      copyElements(result, at, *part, o * run, run);
      at += run;
    }
  }
  return {result};
}

// Expand and Tile

Shape ofExpand(const Node& node) {
  return broadcastShapes(node.operand(0)->shape(), listed(node.operand(1)));
}

AxisPath expandedAxes(const AxisQuery& query) {
  return query.operand == 0 ? alignedAxes(query) : AxisPath();
}

Tensors expand(const Call& call) {
  return {broadcastTo(call, call[0], broadcastDims(call[0].dims(), integers(call.operand(1))))};
}

Shape ofTile(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Shape repeats = listed(node.operand(1));
  if (!shape.hasRank()) return {};
  Dims dims = shape.dims();
  for (int axis = 0; axis < shape.rank(); ++axis) dims[axis] = dims[axis] * repeats[axis];
  return dims;
}

AxisPath tiledAxes(const AxisQuery& query) {
  if (query.operand != 0) return {};
  return AxisPath::carriedIf(listed(query.node.operand(1))[query.axis].is(1) ||
                                 query.node.operand(0)->shape()[query.axis].is(1),
                             query.axis);
}

Tensors tile(const Call& call) {
  const Tensor& x = call[0];
  const Ints repeats = integers(call.operand(1));
  require(std::ssize(repeats) == x.rank(), "the repeats have the wrong length");
  const Ints own = stridesOf(x.dims());
  Ints doubled;
  Ints strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    doubled.insert(doubled.end(), {repeats[axis], x.dim(axis)});
    strides.insert(strides.end(), {0, own[axis]});
  }
  const Tensor tiled = strided(call, x, doubled, 0, strides);
  Ints dims = x.dims();
  for (int axis = 0; axis < x.rank(); ++axis) dims[axis] *= repeats[axis];
  return {withDims(tiled, dims)};
}

// Pad

Shape ofPad(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  if (!shape.hasRank()) return {};
  const Shape pads = listed(node.operand(1));
  const std::optional<Ints> axes = op::Pad(node).axes();
  if (!axes) return Shape::ofRank(shape.rank());
  Dims dims = shape.dims();
  for (int i = 0; i < std::ssize(*axes); ++i)
    dims[(*axes)[i]] = dims[(*axes)[i]] + pads[i] + pads[i + std::ssize(*axes)];
  return dims;
}

AxisPath paddedAxes(const AxisQuery& query) {
  const op::Pad pad(query.node);
  const std::optional<Ints> axes = pad.axes();
  if (query.operand != 0 || !axes || !contains(*axes, query.axis)) return allBut(query, axes);
  const auto entry = static_cast<int64_t>(positionIn(*axes, query.axis));
  const Dim before = listed(pad.pads())[entry];
  const Dim after = listed(pad.pads())[entry + std::ssize(*axes)];
  if (!before.isConstant() || !after.isConstant() ||
      (pad.mode() != op::PadMode::Constant && (before.value() > 0 || after.value() > 0)))
    return AxisPath::mixed(query.axis);
  return AxisPath::windowed(query.axis, {1, 1, before.value(), after.value()});
}

// The position that an axis of `size` shows at `place`, plus `first`; -1 for the constant.
int64_t paddedPosition(op::PadMode mode, int64_t place, int64_t size, int64_t first) {
  if (place >= 0 && place < size) return first + place;
  if (mode == op::PadMode::Constant) return -1;
  require(size > 0 && mode != op::PadMode::Other, "there is nothing to pad with");
  if (mode == op::PadMode::Edge) return first + (place < 0 ? 0 : size - 1);
  const int64_t period = mode == op::PadMode::Wrap ? size : std::max<int64_t>(2 * size - 2, 1);
  place = (place % period + period) % period;
  return first + (place < size ? place : period - place);
}

Tensors pad(const Call& call) {
  const op::Pad given(call);
  Tensor x = numeric(given.x());
  const Ints pads = integers(given.pads());
  const Ints axes = checkedAxes(given.axes());
  require(pads.size() == 2 * axes.size(), "the pads have the wrong length");
  const bool hasValue = given.value() && given.value()->size() > 0;
  require(!hasValue || given.value()->size() == 1, "the value is no single element");
  const Tensor value = hasValue ? given.value()->reshaped({}) : Tensor::scalar(x.dtype(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (before == 0 && after == 0) continue;
    const int64_t size = x.dims()[axes[i]];
    require(std::max(before, after) < kFarIndex && std::min(before, after) > -kFarIndex,
            "a pad is too large");
    call.requireAgreement(given.mode() == op::PadMode::Constant
                              ? std::min(before, after) >= -size
                              : std::min(before, after) >= 0 && std::max(before, after) < size,
                          "runtimes pad this in different ways");
    // Negative pads crop first, so only what is left is repeated.
    const int64_t first = std::max<int64_t>(-before, 0);
    const int64_t kept = size - first + std::min<int64_t>(after, 0);
    Tensor positions = call.allocate(DType::I64, {size + before + after});
    for (int64_t k = 0; k < positions.size(); ++k)
      positions.setInt(k, paddedPosition(given.mode(), k - before - first, kept, first));
    Ints dims = x.dims();
    dims[axes[i]] = 1;
    const Tensor filler = broadcastTo(call, value, dims);
    const Tensor longer = call.run(Op::Concat, {&x, &filler}, {{"axis", axes[i]}});
    x = call.run(Op::Gather, {&longer, &positions}, {{"axis", axes[i]}});
  }
  return {x};
}

// ReverseSequence

AxisPath reversedSequenceAxes(const AxisQuery& query) {
  const op::ReverseSequence reverse(query.node);
  if (!reverse.hasValidAxes()) return {};
  return query.operand == 0 ? allBut(query, Ints{reverse.timeAxis()})
                            : AxisPath::carried(reverse.batchAxis());
}

Tensors reverseSequence(const Call& call) {
  const Tensor& x = call[0];
  require(x.rank() >= 2, "it needs two axes");
  const int time = checkedAxis(op::ReverseSequence(call).timeAxis(), 2);
  const Ints lengths = integers(call.operand(1));
  require(std::ssize(lengths) == x.dim(1 - time), "there is not one length for each row");
  Tensor result = call.allocate(x.dtype(), x.dims());
  const AroundAxis around(x.dims(), 1);
  for (int64_t cell = 0; cell < around.outer * around.size; ++cell) {
    Ints from{cell / around.size, cell % around.size};
    const int64_t length = lengths[from[1 - time]];
    require(length >= 0 && length <= x.dim(time), "a length is out of range");
    if (from[time] < length) from[time] = length - 1 - from[time];
    copyElements(result, cell * around.inner, x, around.at(from[0], from[1], 0), around.inner);
  }
  return {result};
}

}  // namespace

void defineLayout(Definitions& table) {
  using enum Op;
  using Naming = AxisNaming::Kind;
  table.add({Transpose}, {kSelects, shaped<ofTranspose>, transposedAxes, {}, transpose});
  table.add({Slice}, {kSelects, shaped<ofSlice>, slicedAxes, {Naming::List, 3}, slice});
  table.add({Flip}, {kSelects, likeFirstOperand, allButNamedAxis, kNamesAxis, flip});
  table.add({Split}, {kSelects, ofSplit, allButNamedAxis, kNamesAxis, split});
  table.add({Concat}, {0, shaped<ofConcat>, joinedAxes, kNamesAxis, concat});
  table.add(
      {Expand},
      {kSelects | kBroadcasts, shaped<ofExpand>, expandedAxes, {Naming::Entries, 1, 1}, expand});
  table.add({Tile}, {kSelects, shaped<ofTile>, tiledAxes, {Naming::Entries, 1, 1}, tile});
  table.add({Pad}, {0, shaped<ofPad>, paddedAxes, {Naming::Entries, 1, 0}, pad});
  table.add({ReverseSequence},
            {kSelects, likeFirstOperand, reversedSequenceAxes, {}, reverseSequence});
}

}  // namespace ops
}  // namespace cellfuse
