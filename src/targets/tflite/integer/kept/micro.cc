#include "targets/tflite/integer/kept/operators.h"
#include "targets/tflite/integer/slots.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

// The builtins of a Micro of March 2025, by the widest quantised integers that they take.
int mostBitsOnMicro(Builtin code) {
  // clang-format off
  if (isAmong(code, {ABS, ADD, ASSIGN_VARIABLE, AVERAGE_POOL_2D, BATCH_MATMUL, BROADCAST_TO, CAST,
                     CONCATENATION, CONV_2D, DEPTHWISE_CONV_2D, DEQUANTIZE, EXPAND_DIMS,
                     FULLY_CONNECTED, IF, LEAKY_RELU, LOGISTIC, MAXIMUM, MAX_POOL_2D, MEAN, MINIMUM,
                     MUL, PAD, PADV2, QUANTIZE, READ_VARIABLE, RELU6, RESHAPE,
                     RESIZE_NEAREST_NEIGHBOR, RSQRT, SELECT_V2, SHAPE, SLICE, SOFTMAX, SPLIT, SPLIT_V,
                     SQUARED_DIFFERENCE, SQUEEZE, STRIDED_SLICE, SUB, SUM, SVDF, TANH, TRANSPOSE_CONV,
                     UNIDIRECTIONAL_SEQUENCE_LSTM, WHILE}))
    return 16;
  if (isAmong(code, {ADD_N, ARG_MAX, ARG_MIN, BATCH_TO_SPACE_ND, CUMSUM, DEPTH_TO_SPACE, DIV, ELU,
                     EMBEDDING_LOOKUP, EQUAL, FILL, GATHER, GATHER_ND, GREATER, GREATER_EQUAL,
                     HARD_SWISH, L2_NORMALIZATION, LESS, LESS_EQUAL, LOG_SOFTMAX, MIRROR_PAD,
                     NOT_EQUAL, PACK, PRELU, REDUCE_MAX, RELU, RESIZE_BILINEAR, SPACE_TO_BATCH_ND,
                     SPACE_TO_DEPTH, TRANSPOSE, UNPACK, ZEROS_LIKE}))
    return 8;
  return isAmong(code, {BROADCAST_ARGS, CALL_ONCE, CEIL, COS, EXP, FLOOR, FLOOR_DIV, FLOOR_MOD,
                        L2_POOL_2D, LOG, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NEG, ROUND, SIN, SQRT,
                        SQUARE, VAR_HANDLE}) ? 0 : -1;
  // clang-format on
}

// Empty if there is none.
std::string obstacleOnMicro(const Operator& op, const Subgraph& subgraph) {
  const std::string name = tflite::EnumNameBuiltinOperator(op.code);
  const auto input = [&](size_t i) {
    return i < op.inputs.size() && op.inputs[i] != kAbsent ? &subgraph.tensors[op.inputs[i]]
                                                           : nullptr;
  };
  if (mostBitsOnMicro(op.code) < 0) return name;
  for (const Ids* ids : {&op.inputs, &op.outputs}) {
    for (const Id id : *ids) {
      if (id == kAbsent || !subgraph.tensors[id].isQuantized()) continue;
      const DType dtype = subgraph.tensors[id].type.dtype;
      const bool lacks = dtype == DType::U8
                             ? !isAmong(op.code, {QUANTIZE, DEQUANTIZE, RESHAPE})
                             : bitsOf(dtype) <= 16 && bitsOf(dtype) > mostBitsOnMicro(op.code);
      if (lacks) return fmt::format("{} for {}", name, nameOf(dtype));
    }
  }
  const bool isLstm = op.code == UNIDIRECTIONAL_SEQUENCE_LSTM;
  if (!isLstm && !isAmong(op.code, {CONV_2D, DEPTHWISE_CONV_2D, FULLY_CONNECTED})) return {};
  // An LSTM has no input gate if it is coupled, and else has the places 9 to 11, 16 and 20 for
  // peepholes, a projection and a normalisation.
  if (!input(0) || !input(1) || (isLstm && (input(10) || input(16) || input(21))))
    return name + " of this kind";
  const DType dtype = input(0)->type.dtype;
  if (isFloat(dtype) && input(1)->isQuantized()) return name + " of floats and int8 weights";
  if (dtype != DType::I16 || op.code == CONV_2D) return {};
  const Slot* bias = input(isLstm ? LstmInputs::kFirstBias : 2);
  if (bias && bias->type.dtype != DType::I64) return name + " of 16 bits with a bias of 32";
  const bool hasRowScales = op.code == FULLY_CONNECTED && input(1)->scales.size() > 1;
  return hasRowScales ? name + " of 16 bits with a scale for each row" : "";
}

}  // namespace

Status checkKeptForMicro(const Program& program) {
  for (const Subgraph& subgraph : program.subgraphs)
    for (const Operator& op : subgraph.operators)
      if (const std::string obstacle = obstacleOnMicro(op, subgraph); !obstacle.empty())
        return cannotKeepIntegers(op.loc, "TFLite Micro has no " + obstacle);
  return ok();
}

}  // namespace cellfuse::tflite_writer::integer
