#include <algorithm>

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "targets/tflite/emit/emitter.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

Id reshaped(Emitter& e, const Node& node) {
  Id x = e(node.operand(0));
  const Type& type = node.result()->type();
  const Dims& sizes = type.shape.dims();
  if (node.is(Op::Identity)) return x;
  if (std::ranges::count(sizes, false, &Dim::isConstant) <= 1) return e.reshape(x, sizes);
  if (node.is(Op::Reshape)) return e.reshape(x, sizes, e(node.operand(1)));
  if (node.is(Op::Flatten)) {
    const auto axis = static_cast<int>(op::Flatten(node).leadingAxes());
    const Id rows = e.add(REDUCE_PROD, {e.sizesOf(x, 0, axis), e.ints({0})}, {DType::I32, Dims{1}},
                          {{"keep_dims", 1}});
    return e.add(RESHAPE, {x, e.concat({rows, e.ints({-1})}, 0)}, type);
  }
  std::optional<Ints> axes =
      constantAxes(node.operand(1), std::max(type.shape.rank(), e.shape(x).rank()));
  if (!axes) return kAbsent;
  if (node.is(Op::Squeeze)) return e.add(SQUEEZE, {x}, type, {{"axes", *axes}});
  std::ranges::sort(*axes);
  for (const int64_t axis : *axes) {
    Dims wider = e.shape(x).dims();
    wider.insert(wider.begin() + axis, 1);
    x = e.add(EXPAND_DIMS, {x, e.ints({axis})}, {type.dtype, wider});
  }
  return x;
}

struct Slicing {
  Ints axes;
  Ints steps;
  int rank;

  // A Slice has bounds for the axes that it lists, and STRIDED_SLICE for all.
  Id forAllAxes(Emitter& e, const Value* bounds, const std::optional<Ints>& numbers) const {
    Ints all(rank);
    for (size_t i = 0; i < axes.size() && numbers; ++i) all[axes[i]] = (*numbers)[i];
    if (numbers) return e.ints(all);
    Ids parts(rank, e.ints({0}));
    const Id given = e.saturated(e(bounds));
    for (int64_t i = 0; i < std::ssize(axes); ++i) parts[axes[i]] = e.slice(given, 0, i, i + 1);
    return e.concat(parts, 0);
  }
};

// Going backwards from before the first element, ONNX takes that element and TFLite nothing.
Id startsOf(Emitter& e, const Node& node, const Slicing& slicing) {
  std::optional<Ints> numbers = constantInts(node.operand(1));
  bool mayBeBefore = false;
  for (size_t i = 0; i < slicing.axes.size(); ++i) {
    if (slicing.steps[i] > 0 || (numbers && (*numbers)[i] >= -1)) continue;
    const Dim size = node.operand(0)->shape()[slicing.axes[i]];
    if (numbers && size.isConstant()) {
      (*numbers)[i] = std::max((*numbers)[i], -size.value());
    } else {
      mayBeBefore = true;
    }
  }
  const Id starts = slicing.forAllAxes(e, node.operand(1), numbers);
  if (!mayBeBefore) return starts;
  const Id earliest = e.elementwise(SUB, {e.scalar(DType::I32, 0), e.shapeOf(e(node.operand(0)))});
  return e.elementwise(MAXIMUM, {starts, earliest});
}

// ONNX Runtime reads the largest integers as "no end" in either direction.
Id endsOf(Emitter& e, const Node& node, const Slicing& slicing) {
  std::optional<Ints> numbers = constantInts(op::Slice(node).ends());
  for (size_t i = 0; i < slicing.axes.size() && numbers; ++i) {
    int64_t& end = (*numbers)[i];
    if (slicing.steps[i] < 0 && (end == INT32_MAX || end == INT64_MAX)) end = -end;
  }
  return slicing.forAllAxes(e, op::Slice(node).ends(), numbers);
}

Ids sliced(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  const std::optional<Ints> axes = op::Slice(node).axes();
  const std::optional<Ints> steps = op::Slice(node).steps();
  if (!axes || !steps || !node.operand(1)->shape()[0].isConstant()) return {};
  Ints strides(x->rank(), 1);
  int whole = (1 << x->rank()) - 1;
  for (size_t i = 0; i < axes->size(); ++i) {
    // XNNPACK takes an empty slice for the whole axis, but leaves one with a stride alone.
    strides[(*axes)[i]] =
        (*steps)[i] == 1 && node.result()->shape()[(*axes)[i]].is(0) ? 2 : (*steps)[i];
    whole &= ~(1 << (*axes)[i]);
  }
  const Slicing slicing{*axes, *steps, x->rank()};
  return {e.add(STRIDED_SLICE,
                {e(x), startsOf(e, node, slicing), endsOf(e, node, slicing), e.ints(strides)},
                node.result()->type(), {{"begin_mask", whole}, {"end_mask", whole}})};
}

Ids split(Emitter& e, const Node& node, int axis) {
  const Id x = e(node.operand(0));
  std::vector<Type> types;
  Dims sizes;
  for (const Value* part : node.results())
    sizes.push_back(types.emplace_back(part->type()).shape[axis]);
  const Id along = e.scalar(DType::I32, axis);
  const std::optional<Ints> fixed = Shape(sizes).constant();
  const bool isEven =
      std::ranges::all_of(sizes, [&](const Dim& size) { return size.sameAs(sizes[0]); });
  if (isEven && e.type(x).dtype == DType::F32) return e.addMany(SPLIT, {along, x}, types);
  if (fixed) return e.addMany(SPLIT_V, {x, e.ints(*fixed), along}, types);
  if (node.operand(1)) return e.addMany(SPLIT_V, {x, e.narrow(e(node.operand(1))), along}, types);
  // All parts have the size of the largest, but for the last.
  const Id padded =
      e.elementwise(ADD, {e.sizesOf(x, axis, axis + 1), e.ints({node.resultCount() - 1})});
  Ids parts(node.resultCount(), e.elementwise(DIV, {padded, e.ints({node.resultCount()})}));
  parts.back() = e.ints({-1});
  return e.addMany(SPLIT_V, {x, e.concat(parts, 0), along}, types);
}

Ids padded(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  const op::Pad pad(node);
  const op::PadMode mode = pad.mode();
  const std::optional<Ints> numbers = constantInts(node.operand(1));
  if (pad.axisList() || (mode != op::PadMode::Constant && mode != op::PadMode::Reflect) ||
      (numbers && std::ranges::any_of(*numbers, [](int64_t pad) { return pad < 0; })))
    return {};
  const Id pads = e.transpose(e.reshape(e.narrow(e(node.operand(1))), {2, x->rank()}), {1, 0});
  const Type& type = node.result()->type();
  if (mode == op::PadMode::Reflect) return {e.add(MIRROR_PAD, {e(x), pads}, type)};
  if (!pad.value() || isZeros(pad.value())) return {e.add(PAD, {e(x), pads}, type)};
  return {e.add(PADV2, {e(x), pads, e.reshape(e(pad.value()), {})}, type)};
}

// x[place:place + 1] along `axis`. All sizes are fixed.
Id sliceAt(Emitter& e, Id x, int axis, Id place) {
  Ints sizes = e.shape(x).constant().value_or(Ints());
  Ints unit(sizes.size());
  sizes[axis] = unit[axis] = 1;
  const Id begin = e.elementwise(MUL, {e.reshape(place, {}), e.ints(unit)});
  return e.add(SLICE, {x, begin, e.ints(sizes)}, {e.type(x).dtype, Shape::of(sizes)});
}

Id gathered(Emitter& e, const Node& node, int axis) {
  const Id x = e(node.operand(0));
  const Value* positions = node.operand(1);
  const std::optional<int64_t> index = constantInt(positions);
  const int mostAxes = mostAxesOf(kernelOf(STRIDED_SLICE), node.result()->dtype(), e.runtime());
  if (index && positions->rank() == 0 && e.shape(x).rank() <= mostAxes)
    return e.pick(x, axis, *index);
  const Id places = e.wrapped(e(positions), e.reshape(e.sizesOf(x, axis, axis + 1), {}));
  const Type& type = node.result()->type();
  // Micro's GATHER has neither int32 nor bool.
  if (e.runtime() == Runtime::Micro && !isFloat(type.dtype) && e.shape(x).rank() <= mostAxes &&
      e.shape(x).constant() && positions->shape().elementCount().is(1))
    return e.reshape(sliceAt(e, x, axis, places), type.shape.dims());
  return e.add(GATHER, {x, places}, type, {{"axis", axis}});
}

// The indices of GatherND or ScatterND, as i32 and none negative.
Id coordinatesOf(Emitter& e, const Node& node, int64_t depth) {
  return e.wrapped(e(node.operand(1)), e.sizesOf(e(node.operand(0)), 0, static_cast<int>(depth)));
}

Ids scattered(Emitter& e, const Node& node, int64_t depth) {
  const Id x = e(node.operand(0));
  const Id updates = e(op::Scatter(node).updates());
  const Id coordinates = coordinatesOf(e, node, depth);
  const Type& type = node.result()->type();
  const op::Combine combine = op::Scatter(node).combine();
  if (combine == op::Combine::Overwrite && e.shape(coordinates).constant() == Ints{1, 1}) {
    Ids start{e.reshape(coordinates, {1})};
    if (type.shape.rank() > 1) start.push_back(e.ints(Ints(type.shape.rank() - 1)));
    return {e.add(DYNAMIC_UPDATE_SLICE, {x, updates, e.concat(start, 0)}, type)};
  }
  if (combine == op::Combine::Max && type.shape.rank() == 1 && type.dtype == DType::I32) {
    const Id segments = e.reshape(coordinates, e.shape(updates).dims());
    const Id greatest = e.add(UNSORTED_SEGMENT_MAX, {updates, segments, e.shapeOf(x)}, type);
    return {e.elementwise(MAXIMUM, {x, greatest})};
  }
  if (combine != op::Combine::Add) return {};
  // SCATTER_ND adds into zeros.
  return {e.elementwise(ADD, {x, e.add(SCATTER_ND, {coordinates, updates, e.shapeOf(x)}, type)})};
}

Id expanded(Emitter& e, const Node& node) {
  const Id x = e(node.operand(0));
  const Type& type = node.result()->type();
  const std::optional<Ints> fixed = type.shape.constant();
  const Id target = fixed ? e.ints(*fixed)
                    : e.shape(x).rank() == 0
                        ? e.narrow(e(node.operand(1)))
                        : e.add(BROADCAST_ARGS, {e.shapeOf(x), e.narrow(e(node.operand(1)))},
                                {DType::I32, Dims{type.shape.rank()}});
  return e.add(BROADCAST_TO, {x, target}, type);
}

Id sizes(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  const IndexRange axes = op::ShapeOf(node).axes();
  return e.slice(e.add(SHAPE, {e(x)}, {DType::I64, Dims{x->rank()}}), 0, axes.start,
                 axes.start + axes.count);
}

Id joined(Emitter& e, const Node& node, int axis) {
  Ids parts;
  for (const Value* part : node.operands())
    if (!part->shape()[axis].is(0)) parts.push_back(e(part));
  return parts.empty() ? e(node.operand(0)) : e.concat(parts, axis);
}

Id counted(Emitter& e, const Node& node) {
  Ids bounds;
  for (const Value* bound : node.operands()) bounds.push_back(e.reshape(e(bound), {}));
  // TFLite fails where ONNX gives no elements.
  const auto limit = [&](Builtin code) { return e.elementwise(code, {bounds[0], bounds[1]}); };
  if (const std::optional<double> step = constantScalar(op::Range(node).step()); !step) {
    const Id zero = e.scalar(node.result()->dtype(), 0);
    const Id descends = e.elementwise(LESS, {bounds[2], zero}, DType::Bool);
    bounds[1] = e.elementwise(SELECT_V2, {descends, limit(MINIMUM), limit(MAXIMUM)});
  } else if (constantInt(node.operand(0)) != 0 || *step < 0 || !e.isNonNegative(bounds[1])) {
    bounds[1] = limit(*step > 0 ? MAXIMUM : MINIMUM);
  }
  return e.add(RANGE, bounds, node.result()->type());
}

}  // namespace

Ids emitMovement(Emitter& e, const Node& node) {
  if (!node.operand(0)) return {};
  if (isReshape(node.op())) {
    const Id result = reshaped(e, node);
    return result == kAbsent ? Ids() : Ids{result};
  }

  const Type& type = node.result()->type();
  const std::optional<int> axis = axisOf(node);
  const Id x = e(node.operand(0));
  switch (node.op()) {
    case Op::Transpose:
      return {e.transpose(x, permutationOf(node))};
    case Op::Concat:
      return axis ? Ids{joined(e, node, *axis)} : Ids();
    case Op::Split:
      return axis ? split(e, node, *axis) : Ids();
    case Op::Gather:
      return axis ? Ids{gathered(e, node, *axis)} : Ids();
    case Op::GatherND:
    case Op::ScatterND: {
      const Dim depth = node.operand(1)->shape()[-1];
      if (!depth.isConstant() || op::GatherND(node).batchAxes() != 0) return {};
      if (node.is(Op::ScatterND)) return scattered(e, node, depth.value());
      return {e.add(GATHER_ND, {x, coordinatesOf(e, node, depth.value())}, type)};
    }
    case Op::Slice:
      return sliced(e, node);
    case Op::Pad:
      return padded(e, node);
    case Op::Expand:
      return {expanded(e, node)};
    case Op::Tile:
      return {e.add(TILE, {x, e.narrow(e(node.operand(1)))}, type)};
    case Op::Shape:
      return {sizes(e, node)};
    case Op::ConstantOfShape: {
      const std::optional<Ints> fixed = type.shape.constant();
      return {e.add(FILL,
                    {fixed ? e.ints(*fixed) : e.narrow(x),
                     e.constant(op::ConstantOfShape(node).value().reshaped({}))},
                    type)};
    }
    case Op::Range:
      return {counted(e, node)};
    case Op::Flip:
      return {e.flip(x, static_cast<int>(statedAxisOf(node)))};
    case Op::ReverseSequence:
      return {e.add(REVERSE_SEQUENCE, {x, e.narrow(e(node.operand(1)))}, type,
                    {{"seq_dim", op::ReverseSequence(node).timeAxis()},
                     {"batch_dim", op::ReverseSequence(node).batchAxis()}})};
    case Op::NonZero: {
      const Type found{DType::I64, Dims{type.shape[1], type.shape[0]}};
      return {e.transpose(e.add(WHERE, {e.cast(x, DType::Bool)}, found), {1, 0})};
    }
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
