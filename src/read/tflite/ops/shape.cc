// Operators that measure, make, rearrange or index tensors.

#include "ir/indexing.h"
#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

Values lowerShape(Call& call) { return call.same({{"out_type", call.resultType()}}); }

Values lowerReshape(Call& call) {
  Value* shape = call.input(1);
  if (!shape || shape->rank() == 0 || shape->rank() > 1) {
    const Ints sizes = intsOf(call.options<tflite::ReshapeOptions>().new_shape());
    shape = call.b.ints(sizes == Ints{0} ? Ints() : sizes);  // How the first files say "scalar".
  }
  return call.tensorFlow("Reshape", {call.input(0), shape});
}

Values lowerSqueeze(Call& call) {
  return call.same(
      {{"squeeze_dims", intsOf(call.options<tflite::SqueezeOptions>().squeeze_dims())}});
}

Values lowerConcatenation(Call& call) {
  const auto& options = call.options<tflite::ConcatenationOptions>();
  if (options.fused_activation_function() != ActivationFunctionType::NONE)
    call.unsupported("a fused activation");
  Values operands = call.inputs;
  // Scalars are joined into a vector.
  for (Value*& part : operands)
    if (part && part->rank() == 0) part = call.b.unsqueeze(part, {0});
  operands.push_back(call.b.intScalar(options.axis()));
  return call.tensorFlow("ConcatV2", operands);
}

template <class Options>
Values withAxis(Call& call) {
  return call.same({{"axis", call.options<Options>().axis()}});
}

Values lowerUnpack(Call& call) {
  return call.same({{"axis", call.options<tflite::UnpackOptions>().axis()},
                    {"num", std::ssize(call.op.outputs)}});
}

Values lowerSplit(Call& call) { return call.same({{"num_split", std::ssize(call.op.outputs)}}); }

Values lowerPad(Call& call) {
  Values operands{call.input(0), call.input(1)};
  if (call.input(2)) operands.push_back(call.b.reshape(call.input(2), {}));
  return call.tensorFlow("Pad", operands);
}

Values lowerMirrorPad(Call& call) {
  return call.same(
      {{"mode", tflite::EnumNameMirrorPadMode(call.options<tflite::MirrorPadOptions>().mode())}});
}

Values lowerReverseSequence(Call& call) {
  const auto& options = call.options<tflite::ReverseSequenceOptions>();
  return call.same({{"seq_dim", options.seq_dim()}, {"batch_dim", options.batch_dim()}});
}

template <class Options>
Values withBlockSize(Call& call) {
  return call.same({{"block_size", call.options<Options>().block_size()}});
}

Values lowerStridedSlice(Call& call) {
  const auto& options = call.options<tflite::StridedSliceOptions>();
  if (options.offset()) call.inputs[2] = call.term(1) + call.term(2);
  return call.same({{"begin_mask", options.begin_mask()},
                    {"end_mask", options.end_mask()},
                    {"ellipsis_mask", options.ellipsis_mask()},
                    {"new_axis_mask", options.new_axis_mask()},
                    {"shrink_axis_mask", options.shrink_axis_mask()}});
}

Values lowerGather(Call& call) {
  const auto& options = call.options<tflite::GatherOptions>();
  return call.tensorFlow("GatherV2",
                         {call.input(0), call.input(1), call.b.intScalar(options.axis())},
                         {{"batch_dims", options.batch_dims()}});
}

Values lowerEmbeddingLookup(Call& call) {
  return call.tensorFlow("Gather", {call.input(1), call.input(0)});
}

Values lowerUnique(Call& call) { return call.same({{"out_idx", call.resultType(1)}}); }

// Writes `update` into x, from `axis` on. A start is moved back until the update fits.
Value* spliced(Builder& b, Value* x, Value* update, Value* starts, int axis) {
  while (axis < x->rank() && x->shape()[axis].sameAs(update->shape()[axis])) ++axis;
  if (axis == x->rank()) return update;
  const Term length(b, b.sizeOf(update, axis));
  const Term start = tf::elementOf(b, starts, axis)
                         .apply(Op::Max, length.number(0))
                         .apply(Op::Min, sizeOf(b, x, axis) - length);
  const Term end = start + length;
  Value* inner = spliced(b, b.sliceBetween(x, axis, start, end), update, starts, axis + 1);
  return b.concat({b.sliceBetween(x, axis, length.number(0), start), inner,
                   b.sliceBetween(x, axis, end, b.intScalar(kFarIndex))},
                  axis);
}

Values lowerDynamicUpdateSlice(Call& call) {
  call.requireRank(0, call.input(0)->rank());
  call.requireRank(1, call.input(0)->rank());
  return {spliced(call.b, call.input(0), call.input(1), call.input(2), 0)};
}

constexpr Lowering kShapeLowerings[] = {
    {CONCATENATION, 1, lowerConcatenation},
    {DEPTH_TO_SPACE, 1, withBlockSize<tflite::DepthToSpaceOptions>, "DepthToSpace"},
    {DYNAMIC_UPDATE_SLICE, 3, lowerDynamicUpdateSlice},
    {EMBEDDING_LOOKUP, 2, lowerEmbeddingLookup},
    {GATHER, 2, lowerGather},
    {MIRROR_PAD, 2, lowerMirrorPad, "MirrorPad"},
    {ONE_HOT, 4, withAxis<tflite::OneHotOptions>, "OneHot"},
    {PACK, 1, withAxis<tflite::PackOptions>, "Pack"},
    {PAD, 2, lowerPad},
    {PADV2, 2, lowerPad},
    {RESHAPE, 1, lowerReshape},
    {REVERSE_SEQUENCE, 2, lowerReverseSequence, "ReverseSequence"},
    {SHAPE, 1, lowerShape, "Shape"},
    {SPACE_TO_DEPTH, 1, withBlockSize<tflite::SpaceToDepthOptions>, "SpaceToDepth"},
    {SPLIT, 2, lowerSplit, "Split"},
    {SPLIT_V, 3, lowerSplit, "SplitV"},
    {SQUEEZE, 1, lowerSqueeze, "Squeeze"},
    {STRIDED_SLICE, 4, lowerStridedSlice, "StridedSlice"},
    {UNIQUE, 1, lowerUnique, "Unique"},
    {UNPACK, 1, lowerUnpack, "Unpack"},
};

}  // namespace

Lowerings shapeLowerings() { return kShapeLowerings; }

}  // namespace cellfuse::lite
