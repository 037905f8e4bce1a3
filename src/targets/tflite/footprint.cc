#include "targets/tflite/footprint.h"

#include <array>
#include <map>
#include <ranges>

#include "targets/tflite/micro/arena.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

/// For version 1, 2, ... of an operator, the N of the TensorFlow Lite 2.N that brought it. It is 0
/// for those of 2.0 and before.
struct History {
  Builtin code;
  std::array<uint8_t, 13> releases;
};

// From TensorFlow's runtime_version.cc.
// clang-format off
constexpr History kHistories[] = {
    {ABS, {0, 4, 5, 6, 12}},             {ADD, {0, 0, 4, 6, 13}},
    {ARG_MAX, {0, 0, 9}},                {ARG_MIN, {0, 0, 9}},
    {ASSIGN_VARIABLE, {6}},              {ATAN2, {10}},
    {AVERAGE_POOL_2D, {0, 0, 3}},        {BATCH_MATMUL, {3, 3, 4, 5}},
    {BIDIRECTIONAL_SEQUENCE_RNN, {0, 0, 3}},
    {BROADCAST_ARGS, {6}},               {BROADCAST_TO, {5, 5, 5}},
    {CALL_ONCE, {5}},                    {CAST, {0, 7, 8, 9, 12, 15, 17}},
    {CONCATENATION, {0, 0, 3, 14}},      {CONV_2D, {0, 0, 0, 3, 4, 9, 11, 15}},
    {CONV_3D, {5}},                      {CUMSUM, {4}},
    {DEPTHWISE_CONV_2D, {0, 0, 0, 2, 3, 3, 11}},
    {DEPTH_TO_SPACE, {1, 5}},            {DEQUANTIZE, {0, 0, 0, 2, 7, 18}},
    {DIV, {0, 3}},                       {DYNAMIC_UPDATE_SLICE, {9, 17, 19, 20}},
    {EQUAL, {0, 0, 3, 13}},              {EXP, {0, 12}},
    {FILL, {0, 3, 5, 12}},               {FLOOR_MOD, {0, 13}},
    {FULLY_CONNECTED, {0, 0, 0, 0, 0, 1, 3, 3, 3, 11, 15, 17, 18}},
    {GATHER, {0, 0, 0, 4, 5, 13, 15}},   {GATHER_ND, {0, 3, 5, 13, 16}},
    {GELU, {9, 9}},                      {GREATER_EQUAL, {0, 0, 13}},
    {IMAG, {5}},                         {LEAKY_RELU, {0, 3}},
    {LESS, {0, 0, 13}},                  {LOG, {0, 15}},
    {LOGISTIC, {0, 0, 3}},               {MAXIMUM, {0, 0, 3, 3}},
    {MAX_POOL_2D, {0, 0, 3}},            {MEAN, {0, 0, 4}},
    {MINIMUM, {0, 0, 3, 3}},             {MIRROR_PAD, {0, 3, 12}},
    {MUL, {0, 0, 0, 3, 6, 11, 13}},      {NOT_EQUAL, {0, 0, 3}},
    {PAD, {0, 0, 4, 6, 20}},             {PADV2, {0, 0, 4, 6, 20}},
    {QUANTIZE, {0, 0, 7}},               {RANDOM_STANDARD_NORMAL, {8}},
    {RANDOM_UNIFORM, {8}},               {RANGE, {0, 14}},
    {READ_VARIABLE, {6}},                {REAL, {5}},
    {REDUCE_MAX, {0, 0, 5}},             {REDUCE_MIN, {0, 0, 5}},
    {REDUCE_PROD, {0, 6}},               {RELU, {0, 1, 5}},
    {RELU6, {0, 0, 5}},                  {RESIZE_BILINEAR, {0, 0, 2, 5}},
    {RESIZE_NEAREST_NEIGHBOR, {0, 0, 3, 4}},
    {REVERSE_V2, {0, 2, 5}},             {RFFT2D, {5}},
    {RNN, {0, 0, 3}},                    {RSQRT, {0, 5, 15}},
    {SCATTER_ND, {1}},                   {SELECT_V2, {2, 12}},
    {SIGN, {11, 12}},                    {SLICE, {0, 0, 0, 4, 5, 14}},
    {SOFTMAX, {0, 0, 3}},                {SPLIT, {0, 0, 0, 3}},
    {SPLIT_V, {0, 3}},                   {SQRT, {0, 21}},
    {SQUEEZE, {0, 5}},                   {STRIDED_SLICE, {0, 0, 1, 2, 5, 6, 14, 14}},
    {SUB, {0, 0, 3, 4, 4}},              {TANH, {0, 0, 3}},
    {TILE, {0, 2, 8}},                   {TOPK_V2, {0, 0, 13}},
    {TRANSPOSE, {0, 0, 0, 3, 4, 12}},    {TRANSPOSE_CONV, {0, 2, 3, 13, 15}},
    {UNIDIRECTIONAL_SEQUENCE_LSTM, {0, 0, 3, 12}},
    {UNIDIRECTIONAL_SEQUENCE_RNN, {0, 0, 3}},
    {UNSORTED_SEGMENT_MAX, {10}},        {VAR_HANDLE, {6}},
    {WHERE, {0, 8}},
    // Only a source that is kept has these.
    {BATCH_TO_SPACE_ND, {0, 0, 3, 12}},  {SPACE_TO_BATCH_ND, {0, 0, 3, 12}},
    {EMBEDDING_LOOKUP, {0, 0, 0, 18}},   {FLOOR_DIV, {0, 0, 13}},
    {LSTM, {0, 0, 0, 3}},                {PACK, {0, 0, 3, 13}},
    {REDUCE_ALL, {6}},                   {RELU_0_TO_1, {10}},
    {SELECT, {0, 0, 12, 12}},            {SQUARED_DIFFERENCE, {0, 5}},
    {SVDF, {0, 0, 2, 3}},                {UNPACK, {0, 0, 2, 3}},
};
// clang-format on

int releaseOf(Builtin code, int version) {
  const History* history = std::ranges::find(kHistories, code, &History::code);
  if (history == std::end(kHistories)) return 0;
  // The versions that only Micro has are not listed.
  return std::ranges::max(history->releases | std::views::take(version));
}

}  // namespace

Footprint footprintOf(const Program& program, size_t bytes, Runtime runtime) {
  std::map<std::string, OperatorUse> uses;
  int release = 0;
  for (const Subgraph& subgraph : program.subgraphs) {
    for (const Operator& op : subgraph.operators) {
      const std::string name = tflite::EnumNameBuiltinOperator(op.code);
      const int version = versionOf(op, subgraph);
      OperatorUse& use = uses.try_emplace(name, OperatorUse{name}).first->second;
      ++use.count;
      use.version = std::max<int64_t>(use.version, version);
      release = std::max(release, releaseOf(op.code, version));
      // A SUM of 16 bits has no version of its own. It fails in 2.14, and runs in 2.21.
      if (op.code == SUM && subgraph.tensors[op.inputs[0]].type.dtype == DType::I16)
        release = std::max(release, 21);
    }
  }
  Footprint footprint{.bytes = static_cast<int64_t>(bytes)};
  for (const auto& [name, use] : uses) footprint.operators.push_back(use);
  // Micro has no releases, and ignores versions. checkKernels() holds it to this date.
  footprint.oldestRuntime = runtime == Runtime::Micro
                                ? "TFLite Micro of March 2025"
                                : fmt::format("TensorFlow Lite 2.{}", release);
  if (runtime == Runtime::Micro) footprint.arenaBytes = arenaSizeOf(program);
  return footprint;
}

}  // namespace cellfuse::tflite_writer
