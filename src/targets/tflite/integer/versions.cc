#include <algorithm>

#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

struct IntegerVersions {
  Builtin code;
  int of8Bits;
  int of16Bits;
};

// Those that are not here have one version for all types.
// clang-format off
constexpr IntegerVersions kIntegerVersions[] = {
    {ADD, 2, 3},                     {ARG_MAX, 2, 2},          {ARG_MIN, 2, 2},
    {AVERAGE_POOL_2D, 2, 3},         {BATCH_MATMUL, 2, 3},     {BROADCAST_TO, 3, 3},
    {CONCATENATION, 2, 3},           {CONV_2D, 3, 4},          {DEPTHWISE_CONV_2D, 3, 5},
    {DEPTH_TO_SPACE, 2, 2},          {DEQUANTIZE, 2, 3},       {DYNAMIC_UPDATE_SLICE, 1, 4},
    {FILL, 3, 3},                    {FULLY_CONNECTED, 4, 7},  {GATHER, 2, 4},
    {GATHER_ND, 1, 3},               {LEAKY_RELU, 1, 2},       {LOGISTIC, 2, 3},
    {LOG_SOFTMAX, 2, 2},             {MAXIMUM, 2, 4},          {MAX_POOL_2D, 2, 3},
    {MEAN, 2, 3},                    {MINIMUM, 2, 4},          {MIRROR_PAD, 2, 3},
    {MUL, 2, 4},                     {PAD, 2, 3},              {PADV2, 2, 3},
    {QUANTIZE, 1, 2},                {REDUCE_MAX, 2, 3},       {REDUCE_MIN, 2, 3},
    {RESIZE_BILINEAR, 2, 4},         {REVERSE_V2, 3, 1},       {SLICE, 2, 4},
    {RESIZE_NEAREST_NEIGHBOR, 2, 4}, {SOFTMAX, 2, 3},          {SPACE_TO_DEPTH, 2, 2},
    {SPLIT, 2, 4},                   {SPLIT_V, 2, 1},          {STRIDED_SLICE, 2, 2},
    {SUB, 2, 5},                     {SUM, 2, 2},              {TANH, 2, 3},
    {TILE, 3, 1},                    {TRANSPOSE, 2, 5},        {TRANSPOSE_CONV, 2, 3},
    {UNIDIRECTIONAL_SEQUENCE_LSTM, 1, 5},
};
// clang-format on

}  // namespace

int integerVersionOf(const Operator& op, const Subgraph& subgraph) {
  const bool givesIntegers = !isAmong(op.code, {ARG_MAX, ARG_MIN, DEQUANTIZE});
  const Slot& data = subgraph.tensors[givesIntegers ? op.outputs[0] : op.inputs[0]];
  const auto* versions = std::ranges::find(kIntegerVersions, op.code, &IntegerVersions::code);
  if (!data.isQuantized() || versions == std::end(kIntegerVersions)) return 1;
  const int version = data.type.dtype == DType::I8 ? versions->of8Bits : versions->of16Bits;
  const auto scaleOf = [&](size_t i) { return subgraph.tensors[op.inputs[i]].scales[0]; };
  const bool magnifies = op.code == MUL && scaleOf(0) * scaleOf(1) >= data.scales[0];
  return magnifies ? std::max(version, 3) : version;
}

}  // namespace cellfuse::tflite_writer
