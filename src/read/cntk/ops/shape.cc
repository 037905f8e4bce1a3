#include <algorithm>
#include <limits>

#include "ir/indexing.h"
#include "read/cntk/ops/lowering.h"

namespace cellfuse::cntk {
namespace {

/// Where a static axis that must exist lies in the value.
int positionOf(const Call& call, const Axis& axis) {
  const Flow& x = call[0];
  const int index = call.staticIndex(axis, x.staticRank());
  if (index < x.staticRank()) return x.value->rank() - 1 - index;
  call.malformed("{} has no static axis {}", x.value->shape().str(), index);
}

Flows lowerReshape(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[0];
  const int rank = x.staticRank();
  const Ints shape = call.shape("newShape");
  const int begin = call.has("beginAxis") ? call.staticIndex("beginAxis", rank) : 0;
  const int end = call.has("endAxis") ? call.staticIndex("endAxis", rank) : rank;
  Ints fixed = shape;
  const size_t openCount = std::erase(fixed, kOpenSize);
  const int64_t fixedCount = checkedElementCount(fixed).value_or(0);
  if (begin > end || end > rank || openCount > 1 || fixedCount == 0)
    call.malformed("its axes or its new shape are impossible");
  const int first = x.value->rank() - end;
  const int last = x.value->rank() - begin;
  const Dims& dims = x.value->shape().dims();
  const Dim count = Shape(Dims(dims.begin() + first, dims.begin() + last)).elementCount();
  if (count.isConstant() &&
      (openCount > 0 ? count.value() % fixedCount != 0 : !count.is(fixedCount)))
    call.malformed("{} elements cannot take the shape {}", count.value(), Shape::of(shape).str());
  Values sizes;
  for (const int64_t size : shape) {
    if (size != kOpenSize) {
      sizes.push_back(b.intScalar(size));
      continue;
    }
    Value* all = b.sizeOf(flatten(b, x.value, first, last), first);
    sizes.push_back(fixedCount == 1 ? all : b.add(Op::Div, {all, b.intScalar(fixedCount)}));
  }
  Flow y = x.with(regroup(b, x.value, first, last, sizes));
  // A one-hot axis that stays last stays one-hot.
  const bool keepsLastAxis =
      begin > 0 || (!shape.empty() && end > 0 && dims.back().is(shape.back()));
  if (x.classes && keepsLastAxis) {
    if (begin == 0) sizes.pop_back();
    y.classes = regroup(b, x.classes, first, std::min(last, x.classes->rank()), sizes);
  }
  return {y};
}

Flows lowerSqueeze(Call& call) {
  const Flow& x = call[0];
  Ints positions;
  if (call.has("axisVec")) {
    for (const Axis& axis : call.axes("axisVec")) {
      positions.push_back(positionOf(call, axis));
      if (provenAtMost(2, x.value->shape()[positions.back()]))
        call.malformed("axis {} of {} is not of size 1", axis.index, x.value->shape().str());
    }
  } else {
    for (int i = x.dynamicRank; i < x.value->rank(); ++i)
      if (x.value->shape()[i].is(1)) positions.push_back(i);
  }
  return {x.with(call.b.squeeze(x.value, positions))};
}

Flows lowerTransposeAxes(Call& call) {
  Flow x = call[0];
  if (call.has("axisVec")) {
    const auto axes = call.axes("axisVec");
    Ints perm = countingFrom(0, x.dynamicRank);
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
      perm.push_back(positionOf(call, *axis));
    if (!std::ranges::is_permutation(perm, countingFrom(0, x.value->rank())))
      call.malformed("its axes are not a permutation");
    return {x.with(call.b.transpose(x.value, perm))};
  }
  const int first = call.staticIndex("axis1", x.staticRank());
  const int second = call.staticIndex("axis2", x.staticRank());
  Value* y = withStaticRank(call.b, x, std::max(first, second) + 1);
  Ints perm = countingFrom(0, y->rank());
  std::swap(perm.rbegin()[first], perm.rbegin()[second]);
  return {x.with(call.b.transpose(y, perm))};
}

// An end of 0 is the axis's end. A negative stride walks the same range backwards.
Flows lowerSlice(Call& call) {
  Builder& b = call.b;
  const std::string suffix = call.has("axisVec") ? "Vec" : "";
  const auto axes = call.axes("axis" + suffix);
  const Ints begins = call.integers("beginIndex" + suffix);
  const Ints ends = call.integers("endIndex" + suffix);
  const Ints strides = call.integers("sliceStrides" + suffix, Ints(axes.size(), 1));
  if (begins.size() != axes.size() || ends.size() != axes.size() || strides.size() != axes.size() ||
      contains(strides, 0))
    call.malformed("its axes, bounds and strides do not fit each other");
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  Value* y = call[0].value;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int position = positionOf(call, axes[i]);
    y = b.slice(y, position, begins[i], ends[i] == 0 ? kEnd : ends[i]);
    if (strides[i] < 0) y = b.flip(y, position);
    if (std::abs(strides[i]) > 1)
      y = b.add(Op::Slice, {y, b.ints({0}), b.ints({kEnd}), b.ints({position}),
                            b.ints({std::abs(strides[i])})});
  }
  return {call[0].with(y)};
}

// The operands broadcast along all other axes, and the axis may be a new one.
Flows lowerSplice(Call& call) {
  Builder& b = call.b;
  int rank = 0;
  for (const Flow& x : call.operands) rank = std::max(rank, x.staticRank());
  const int index = call.staticIndex("axis", rank);
  rank = std::max(rank, index + 1);
  Flow y = resultOf(call.operands, nullptr);
  const int position = y.dynamicRank + rank - 1 - index;
  Values parts;
  for (const Flow& x : call.operands)
    parts.push_back(
        b.unsqueeze(withStaticRank(b, x, rank), countingFrom(0, y.dynamicRank - x.dynamicRank)));
  for (int axis = 0; axis < y.dynamicRank + rank; ++axis) {
    const auto isOne = [&](const Value* part) { return part->shape()[axis].is(1); };
    const auto wide = std::ranges::find_if_not(parts, isOne);
    // A batch of one row is spread over too, since the model's user may change that size.
    const auto full = std::ranges::max_element(call.operands, {}, &Flow::dynamicRank);
    Value* model = wide != parts.end()    ? *wide
                   : axis < y.dynamicRank ? parts[full - call.operands.begin()]
                                          : nullptr;
    if (axis == position || !model) continue;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Dim size = parts[i]->shape()[axis];
      if (size.isConstant() && !size.is(1) && model->shape()[axis].isConstant() &&
          !size.sameAs(model->shape()[axis]))
        call.malformed("{} and {} do not fit", model->shape().str(), parts[i]->shape().str());
      const bool lacksAxis = axis < y.dynamicRank - call[i].dynamicRank;
      if (!lacksAxis && (!size.is(1) || isOne(model))) continue;
      Values sizes(parts[i]->rank(), b.intScalar(1));
      sizes[axis] = b.sizeOf(model, axis);
      parts[i] = b.add(Op::Expand, {parts[i], b.shapeFrom(sizes)});
    }
  }
  y.value = b.concat(parts, position);
  return {y};
}

Flows lowerPad(Call& call) {
  enum Mode : uint8_t { kConstant, kReflect, kSymmetric };
  Builder& b = call.b;
  const Flow& x = call[0];
  const Ints heads = call.integers("paddingHead");
  const Ints feet = call.integers("paddingFoot");
  const int64_t mode = call.integer("paddingMode");
  if (std::ssize(heads) != x.staticRank() || feet.size() != heads.size() || mode < kConstant ||
      mode > kSymmetric)
    call.malformed("its amounts or its mode are impossible");
  Ints pads;
  for (const Ints* side : {&heads, &feet}) {
    pads.insert(pads.end(), x.dynamicRank, 0);
    pads.insert(pads.end(), side->rbegin(), side->rend());
  }
  if (mode == kConstant) {
    const double fill = call.real("paddingConstantValue");
    return {x.with(b.add(Op::Pad, {x.value, b.ints(pads), call.number(fill)}))};
  }
  if (mode == kReflect)
    return {x.with(b.add(Op::Pad, {x.value, b.ints(pads)}, {{"mode", "reflect"}}))};
  Value* y = x.value;
  for (int axis = x.dynamicRank; axis < x.value->rank(); ++axis) {
    const int64_t head = pads[axis];
    const int64_t foot = pads[axis + x.value->rank()];
    Values parts{y};
    if (head > 0) parts.insert(parts.begin(), b.flip(b.slice(y, axis, 0, head), axis));
    if (foot > 0) parts.push_back(b.flip(b.slice(y, axis, -foot, kFarIndex), axis));
    y = b.concat(parts, axis);
  }
  return {x.with(y)};
}

Flows lowerToBatch(Call& call) {
  if (call[0].dynamicRank != kNoBatch || call[0].staticRank() == 0)
    call.malformed("its operand must have static axes and no others");
  return {{call[0].value, kBatch}};
}

Flows lowerUnpackBatch(Call& call) {
  if (call[0].dynamicRank != kBatch || call.isStep)
    call.malformed("its operand must have the batch axis and no sequence axis");
  return {{call[0].value, kNoBatch}};
}

constexpr Lowering kShapeLowerings[] = {
    {Primitive::Pad, 1, 1, lowerPad},
    {Primitive::Reshape, 1, 1, lowerReshape},
    {Primitive::Slice, 1, 1, lowerSlice},
    {Primitive::Splice, 1, Lowering::kAny, lowerSplice},
    {Primitive::Squeeze, 1, 1, lowerSqueeze},
    {Primitive::ToBatch, 1, 1, lowerToBatch},
    {Primitive::TransposeAxes, 1, 1, lowerTransposeAxes},
    {Primitive::UnpackBatch, 1, 1, lowerUnpackBatch},
};

}  // namespace

Lowerings shapeLowerings() { return kShapeLowerings; }

}  // namespace cellfuse::cntk
