#include <algorithm>

#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer {
namespace {

int castVersion(DType from, DType to) {
  const auto has = [&](DType dtype) { return from == dtype || to == dtype; };
  if (has(DType::F64) || has(DType::F16)) return 5;
  if (has(DType::U16)) return 4;
  if (has(DType::I8)) return 3;
  return has(DType::U32) ? 2 : 1;
}

int floatVersionOf(const Operator& op, const Subgraph& subgraph) {
  using enum tflite::BuiltinOperator;
  using enum DType;
  const auto input = [&](size_t index) -> const Slot& {
    return subgraph.tensors[op.inputs[index]];
  };
  const Type& result = subgraph.tensors[op.outputs[0]].type;
  const Type& first = input(0).type;
  const auto isHybrid = [&](size_t weights) {
    return first.dtype == F32 && input(weights).type.dtype == I8;
  };
  const auto broadcastsWidely = [&] {
    return result.shape.rank() > 4 && !first.shape.sameAs(input(1).type.shape);
  };
  const auto ifSet = [&](std::string_view option) { return op.options.getInt(option) != 0; };
  // The first entry whose condition holds.
  const auto pick = [](std::initializer_list<std::pair<bool, int>> versions) {
    const auto* found = std::ranges::find(versions, true, &std::pair<bool, int>::first);
    return found == versions.end() ? 1 : found->second;
  };
  const bool isWide = first.shape.rank() > 4;

  // clang-format off
  switch (op.code) {
    case ABS: return pick({{first.dtype == I32, 5}});
    case ADD: return pick({{first.dtype == I64, 4}});
    case BIDIRECTIONAL_SEQUENCE_LSTM: return pick({{isHybrid(2), 3}});
    case BROADCAST_TO: return 2;
    case CAST: return castVersion(first.dtype, result.dtype);
    case CONV_2D:
      return pick({{!first.shape[3].sameAs(input(1).type.shape[3]), 6}, {isHybrid(1), 5}});
    case DEPTHWISE_CONV_2D:
      return pick({{op.options.getInts("dilations") != Ints{1, 1}, 2}});
    case DEQUANTIZE:
      return pick({{input(0).scales.size() > 1, 5}, {first.dtype == F16, 3}, {first.dtype == I8, 2}});
    case DIV: return pick({{broadcastsWidely(), 2}});
    case FILL: return pick({{result.dtype == Bool, 2}});
    case FULLY_CONNECTED: return pick({{isHybrid(1), 9}, {ifSet("keep_num_dims"), 5}});
    case GATHER: return pick({{first.dtype == Bool, 3}, {first.dtype == I8, 2}});
    case MAXIMUM: case MINIMUM: return pick({{broadcastsWidely(), 3}});
    case MUL: return pick({{first.dtype == I64, 5}});
    case PAD: case PADV2: return pick({{isWide, 4}});
    case RANGE: return pick({{first.dtype == I64, 2}});
    case RESIZE_BILINEAR: return pick({{ifSet("half_pixel"), 3}});
    case RESIZE_NEAREST_NEIGHBOR: return pick({{ifSet("half_pixel") || ifSet("align_corners"), 3}});
    case REVERSE_V2: return pick({{first.dtype == Bool, 2}});
    case SIGN: return pick({{first.dtype == I32, 2}});
    case SPLIT: return pick({{result.dtype == I32, 3}});
    case STRIDED_SLICE: case TRANSPOSE:
      return pick({{first.shape.rank() > 5, 6}, {isWide, 4}, {first.dtype == Bool, 3}});
    case SUB: return pick({{first.dtype == I64, 4}, {broadcastsWidely(), 3}});
    case TRANSPOSE_CONV: return pick({{op.inputs.size() > 3, 3}});
    case UNIDIRECTIONAL_SEQUENCE_LSTM: return pick({{isHybrid(2), 3}});
    case UNIDIRECTIONAL_SEQUENCE_RNN: return pick({{isHybrid(1), 3}});
    default: return 1;
  }
  // clang-format on
}

}  // namespace

int versionOf(const Operator& op, const Subgraph& subgraph) {
  if (op.options.has("version")) return static_cast<int>(op.options.getInt("version"));
  if (op.inputs.empty() || op.outputs.empty()) return 1;
  return std::max(floatVersionOf(op, subgraph), integerVersionOf(op, subgraph));
}

}  // namespace cellfuse::tflite_writer
