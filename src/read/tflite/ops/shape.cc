// Operators that measure, make, rearrange or index tensors.

#include "ir/indexing.h"
#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

Values lowerShape(Call& call) {
  return call.tensorFlow("Shape", call.inputs, {{"out_type", call.resultType()}});
}

Values lowerReshape(Call& call) {
  Value* shape = call.input(1);
  if (!shape || shape->rank() == 0 || shape->rank() > 1) {
    const Ints sizes = intsOf(call.options<tflite::ReshapeOptions>().new_shape());
    shape = call.b.ints(sizes == Ints{0} ? Ints() : sizes);  // How the first files say "scalar".
  }
  return call.tensorFlow("Reshape", {call.input(0), shape});
}

Values lowerSqueeze(Call& call) {
  return call.tensorFlow(
      "Squeeze", call.inputs,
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

Values lowerPack(Call& call) {
  return call.tensorFlow("Pack", call.inputs,
                         {{"axis", call.options<tflite::PackOptions>().axis()}});
}

Values lowerUnpack(Call& call) {
  return call.tensorFlow("Unpack", call.inputs,
                         {{"axis", call.options<tflite::UnpackOptions>().axis()},
                          {"num", std::ssize(call.op.outputs)}});
}

Values lowerSplit(Call& call) {
  return call.tensorFlow(call.op.code == SPLIT ? "Split" : "SplitV", call.inputs,
                         {{"num_split", std::ssize(call.op.outputs)}});
}

Values lowerPad(Call& call) {
  Values operands{call.input(0), call.input(1)};
  if (call.input(2)) operands.push_back(call.b.reshape(call.input(2), {}));
  return call.tensorFlow("Pad", operands);
}

Values lowerMirrorPad(Call& call) {
  return call.tensorFlow(
      "MirrorPad", call.inputs,
      {{"mode", tflite::EnumNameMirrorPadMode(call.options<tflite::MirrorPadOptions>().mode())}});
}

Values lowerReverseSequence(Call& call) {
  const auto& options = call.options<tflite::ReverseSequenceOptions>();
  return call.tensorFlow("ReverseSequence", call.inputs,
                         {{"seq_dim", options.seq_dim()}, {"batch_dim", options.batch_dim()}});
}

Values lowerDepthToSpace(Call& call) {
  return call.tensorFlow(
      "DepthToSpace", call.inputs,
      {{"block_size", call.options<tflite::DepthToSpaceOptions>().block_size()}});
}

Values lowerSpaceToDepth(Call& call) {
  return call.tensorFlow(
      "SpaceToDepth", call.inputs,
      {{"block_size", call.options<tflite::SpaceToDepthOptions>().block_size()}});
}

Values lowerStridedSlice(Call& call) {
  const auto& options = call.options<tflite::StridedSliceOptions>();
  Values operands = call.inputs;
  if (options.offset()) operands[2] = call.term(1) + call.term(2);
  return call.tensorFlow("StridedSlice", operands,
                         {{"begin_mask", options.begin_mask()},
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

Values lowerOneHot(Call& call) {
  return call.tensorFlow("OneHot", call.inputs,
                         {{"axis", call.options<tflite::OneHotOptions>().axis()}});
}

Values lowerUnique(Call& call) {
  return call.tensorFlow("Unique", call.inputs, {{"out_idx", call.resultType(1)}});
}

// Writes `update` into x, from `axis` on. A start is moved back until the update fits.
Value* spliced(Builder& b, Value* x, Value* update, Value* starts, int axis) {
  while (axis < x->rank() && x->shape()[axis].sameAs(update->shape()[axis])) ++axis;
  if (axis == x->rank()) return update;
  const Term length(b, b.sizeOf(update, axis));
  const Term start = tf::elementOf(b, starts, axis)
                         .apply(Op::Max, length.number(0))
                         .apply(Op::Min, Term(b, b.sizeOf(x, axis)) - length);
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
    {BATCH_TO_SPACE_ND, 3, nullptr, "BatchToSpaceND"},
    {BROADCAST_ARGS, 2, nullptr, "BroadcastArgs"},
    {BROADCAST_TO, 2, nullptr, "BroadcastTo"},
    {CONCATENATION, 1, lowerConcatenation},
    {DEPTH_TO_SPACE, 1, lowerDepthToSpace},
    {DYNAMIC_UPDATE_SLICE, 3, lowerDynamicUpdateSlice},
    {EMBEDDING_LOOKUP, 2, lowerEmbeddingLookup},
    {EXPAND_DIMS, 2, nullptr, "ExpandDims"},
    {FILL, 2, nullptr, "Fill"},
    {GATHER, 2, lowerGather},
    {GATHER_ND, 2, nullptr, "GatherNd"},
    {MATRIX_DIAG, 1, nullptr, "MatrixDiag"},
    {MATRIX_SET_DIAG, 2, nullptr, "MatrixSetDiag"},
    {MIRROR_PAD, 2, lowerMirrorPad},
    {ONE_HOT, 4, lowerOneHot},
    {PACK, 1, lowerPack},
    {PAD, 2, lowerPad},
    {PADV2, 2, lowerPad},
    {RANGE, 3, nullptr, "Range"},
    {RANK, 1, nullptr, "Rank"},
    {RESHAPE, 1, lowerReshape},
    {REVERSE_SEQUENCE, 2, lowerReverseSequence},
    {REVERSE_V2, 2, nullptr, "ReverseV2"},
    {SCATTER_ND, 3, nullptr, "ScatterNd"},
    {SHAPE, 1, lowerShape},
    {SLICE, 3, nullptr, "Slice"},
    {SPACE_TO_BATCH_ND, 3, nullptr, "SpaceToBatchND"},
    {SPACE_TO_DEPTH, 1, lowerSpaceToDepth},
    {SPARSE_TO_DENSE, 4, nullptr, "SparseToDense"},
    {SPLIT, 2, lowerSplit},
    {SPLIT_V, 3, lowerSplit},
    {SQUEEZE, 1, lowerSqueeze},
    {STRIDED_SLICE, 4, lowerStridedSlice},
    {TILE, 2, nullptr, "Tile"},
    {TRANSPOSE, 2, nullptr, "Transpose"},
    {UNIQUE, 1, lowerUnique},
    {UNPACK, 1, lowerUnpack},
    {WHERE, 1, nullptr, "Where"},
    {ZEROS_LIKE, 1, nullptr, "ZerosLike"},
};

}  // namespace

Lowerings shapeLowerings() { return kShapeLowerings; }

}  // namespace cellfuse::lite
