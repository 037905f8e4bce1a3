#include "targets/tflite/kernels.h"

#include <algorithm>
#include <set>

#include "formats/tflite/types.h"

namespace cellfuse::tflite_writer {
namespace {

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<uint32_t>(dtype); }

// TFLite takes narrow integers for quantised numbers, so only operators that copy get them.
constexpr uint32_t kF = bit(DType::F32);
constexpr uint32_t kB = bit(DType::Bool);
constexpr uint32_t kFI = kF | bit(DType::I32);
constexpr uint32_t kFIB = kFI | kB;
constexpr uint32_t kFIL = kFI | bit(DType::I64);
constexpr uint32_t kFILB = kFIL | kB;
constexpr uint32_t kMicroCasts = kFIB | bit(DType::I8) | bit(DType::I16) | bit(DType::U32);
constexpr uint32_t kNumbers =
    kMicroCasts | kFIL | bit(DType::U8) | bit(DType::U16) | bit(DType::F16) | bit(DType::F64);
constexpr uint32_t kAll = ~0U;
constexpr uint32_t kComplex = bit(DType::Complex64);

using enum tflite::BuiltinOperator;
using enum Kernel::Kind;

// Micro's column is that of March 2025.
// clang-format off
constexpr Kernel kKernels[] = {
    {ABS, Computes, 1, kFI, kF},              {ADD, Computes, 3, kFIL, kFI, 6},
    {ARG_MAX, Tests, 1, kFI, kF},             {ARG_MIN, Tests, 1, kFI, kF},
    {ATAN2, Computes, 3, kF},                 {AVERAGE_POOL_2D, Computes, 1, kF, kF},
    {BATCH_MATMUL, Computes, 3, kF, kF, 5},   {BIDIRECTIONAL_SEQUENCE_LSTM, Computes, 1, kF},
    {BIDIRECTIONAL_SEQUENCE_RNN, Computes, 1, kF},
    {BROADCAST_ARGS, Selects, 3, kFIL},       {BROADCAST_TO, Selects, 1, kFILB, kFIB},
    {CAST, Tests, 1, kNumbers, kMicroCasts},  {CEIL, Computes, 1, kF, kF},
    {CONCATENATION, Selects, kAll, kFILB, kFILB},
    {CONV_2D, Computes, 1, kF, kF},           {CONV_3D, Computes, 1, kF},
    {COS, Computes, 1, kF, kF},               {CUMSUM, Computes, 1, kFIL, kF},
    {DEPTHWISE_CONV_2D, Computes, 1, kF, kF}, {DEPTH_TO_SPACE, Selects, 1, kFIL, kF},
    {DEQUANTIZE, Tests, 1, kNumbers},         {DIV, Selects, 3, kFI, kFI, 5},
    {DYNAMIC_UPDATE_SLICE, Selects, 3, kFILB},
    {ELU, Computes, 1, kF, kF},               {EQUAL, Tests, 3, kFILB, kFILB},
    {EXP, Computes, 1, kF, kF},               {EXPAND_DIMS, Selects, 1, kNumbers, kF},
    {FILL, Selects, 2, kFILB, kFI},           {FLOOR, Computes, 1, kF, kF},
    {FLOOR_MOD, Selects, 3, kFIL, kF},        {FULLY_CONNECTED, Computes, 1, kF, kF},
    {GATHER, Selects, 1, kFILB, kF},          {GATHER_ND, Selects, 1, kFIL, kF},
    {GELU, Computes, 1, kF},                  {GREATER, Tests, 3, kFIL, kFIL},
    {GREATER_EQUAL, Tests, 3, kFIL, kFIL},    {HARD_SWISH, Computes, 1, kF, kF},
    {IF, Tests, 1, kB, kB},                   {IMAG, Tests, 1, kComplex},
    {LEAKY_RELU, Computes, 1, kF, kF},        {LESS, Tests, 3, kFIL, kFIL},
    {LESS_EQUAL, Tests, 3, kFIL, kFIL},       {LOCAL_RESPONSE_NORMALIZATION, Computes, 1, kF},
    {LOG, Computes, 1, kF, kF},               {LOGICAL_AND, Computes, 3, kB, kB},
    {LOGICAL_NOT, Computes, 1, kB, kB},       {LOGICAL_OR, Computes, 3, kB, kB},
    {LOGISTIC, Computes, 1, kF, kF},          {LOG_SOFTMAX, Computes, 1, kF, kF},
    {MAXIMUM, Selects, 3, kFIL, kFIL},        {MAX_POOL_2D, Computes, 1, kF, kF},
    {MEAN, Computes, 1, kFIL, kF},            {MINIMUM, Selects, 3, kFIL, kFIL},
    {MIRROR_PAD, Selects, 1, kFIL, kF, 5},    {MUL, Computes, 3, kFIL, kFI, 6},
    {NEG, Computes, 1, kFIL, kF},             {NOT_EQUAL, Tests, 3, kFILB, kFILB},
    {PAD, Selects, 1, kFIL, kFI, 5},          {PADV2, Selects, 5, kFIL, kFI, 5},
    {POW, Computes, 3, kFI},                  {PRELU, Computes, 3, kF, kF},
    {RANDOM_STANDARD_NORMAL, Tests, 1, kFIL}, {RANDOM_UNIFORM, Tests, 1, kFIL},
    {RANGE, Selects, 7, kFIL},                {REAL, Tests, 1, kComplex},
    {REDUCE_MAX, Selects, 1, kFIL, kF},       {REDUCE_MIN, Selects, 1, kFIL},
    {REDUCE_PROD, Computes, 1, kFIL},         {RELU, Computes, 1, kF, kF},
    {RELU6, Computes, 1, kF, kF},             {RELU_N1_TO_1, Computes, 1, kF},
    {RESHAPE, Selects, 1, kNumbers, kNumbers}, {RESIZE_BILINEAR, Computes, 1, kF, kF},
    {RESIZE_NEAREST_NEIGHBOR, Selects, 1, kF, kF},
    {REVERSE_SEQUENCE, Selects, 1, kFIL},     {REVERSE_V2, Selects, 1, kFILB},
    {RFFT2D, Tests, 1, kF},                   {ROUND, Computes, 1, kF, kF},
    {SCATTER_ND, Computes, 2, kFIL},          {SELECT_V2, Selects, 6, kFILB, kF},
    {SHAPE, Tests, 1, kNumbers, kNumbers},    {SIGN, Selects, 1, kFI},
    {SLICE, Selects, 1, kFILB, kFIB, 5},
    {SIN, Computes, 1, kF, kF},               {SOFTMAX, Computes, 1, kF, kF},
    {SPACE_TO_DEPTH, Selects, 1, kFIL, kF},   {SPLIT, Selects, 2, kFI, kFI},
    {SPLIT_V, Selects, 1, kFIL, kFI},         {SQRT, Computes, 1, kF, kF},
    {SQUEEZE, Selects, 1, kNumbers, kNumbers}, {STRIDED_SLICE, Selects, 1, kFILB, kFIB, 5},
    {SUB, Computes, 3, kFIL, kF, 6},          {SUM, Computes, 1, kFIL, kF},
    {TANH, Computes, 1, kF, kF},              {TILE, Selects, 1, kFILB},
    {TOPK_V2, Selects, 1, kFIL},              {TRANSPOSE, Selects, 1, kFILB, kF, 6},
    {TRANSPOSE_CONV, Computes, 4, kF, kF},    {UNIDIRECTIONAL_SEQUENCE_LSTM, Computes, 1, kF, kF},
    {UNIDIRECTIONAL_SEQUENCE_RNN, Computes, 1, kF},
    {UNSORTED_SEGMENT_MAX, Computes, 1, kFI},
    {WHERE, Tests, 1, kB},                    {WHILE, Tests, 1, kFI, kFI},
    {ASSIGN_VARIABLE, Tests, 0, kF, kF},      {CALL_ONCE, Tests, 0, kF, kF},
    {READ_VARIABLE, Tests, 0, kF, kF},        {RNN, Computes, 1, kF},
    {VAR_HANDLE, Tests, 0, kF, kF},
};
// clang-format on

std::string_view nameOf(Runtime runtime) {
  return runtime == Runtime::Micro ? "TFLite Micro" : "TFLite";
}

// Micro reads these operators' sizes and positions while it prepares the model.
bool needsConstantIndices(Builtin code) {
  return isAmong(code, {BROADCAST_TO, EXPAND_DIMS, FILL, MIRROR_PAD, PAD, PADV2, RESIZE_BILINEAR,
                        RESIZE_NEAREST_NEIGHBOR, SPLIT_V, STRIDED_SLICE});
}

// The runtimes fail on such an operator while they prepare, and the frameworks disagree about it.
bool hasOverlongWindow(const Operator& op, const Subgraph& subgraph) {
  if (!isAmong(op.code, {AVERAGE_POOL_2D, CONV_2D, CONV_3D, DEPTHWISE_CONV_2D, MAX_POOL_2D}) ||
      op.options.getInt("same") != 0)
    return false;
  const Shape& shape = subgraph.tensors[op.inputs[0]].type.shape;
  const Ints kernel = op.options.getInts("kernel_shape");
  const Ints dilations = op.options.getInts("dilations");
  for (int axis = 0; axis < std::ssize(kernel); ++axis)
    if (shape[axis + 1].isConstant() &&
        shape[axis + 1].value() <= (kernel[axis] - 1) * dilations[axis])
      return true;
  return false;
}

// Each of these gives an empty string if there is no obstacle.

std::string obstacleInData(const Operator& op, const Subgraph& subgraph, Runtime runtime,
                           const std::string& name) {
  const Kernel& kernel = kernelOf(op.code);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i] == kAbsent || !kernel.isData(i)) continue;
    const Type& type = subgraph.tensors[op.inputs[i]].type;
    if (!kernel.takes(type.dtype, runtime))
      return fmt::format("has no {} for {}", name, cellfuse::nameOf(type.dtype));
    const int mostAxes = mostAxesOf(kernel, type.dtype, runtime);
    const Shape& widest = isAmong(op.code, {BROADCAST_TO, FILL})
                              ? subgraph.tensors[op.outputs[0]].type.shape
                              : type.shape;
    if (widest.rank() > mostAxes)
      return fmt::format("has no {} for more than {} axes", name, mostAxes);
    if (runtime == Runtime::Micro && type.shape.elementCount().is(0))
      return fmt::format("has no empty tensors, and a {} here takes one", name);
  }
  if (op.code != CAST) return {};
  const DType result = subgraph.tensors[op.outputs[0]].type.dtype;
  if (kernel.takes(result, runtime)) return {};
  return fmt::format("has no {} that gives {}", name, cellfuse::nameOf(result));
}

std::string obstacleOnMicro(const Operator& op, const Subgraph& subgraph, const std::string& name) {
  for (const Id output : op.outputs) {
    const Shape& shape = subgraph.tensors[output].type.shape;
    if (shape.elementCount().is(0))
      return fmt::format("has no empty tensors, and a {} here gives one", name);
    if (!shape.constant())
      return fmt::format("needs fixed sizes, and the size of a {} here depends on the data", name);
  }
  for (size_t i = 0; i < op.inputs.size() && needsConstantIndices(op.code); ++i)
    if (!kernelOf(op.code).isData(i) && !subgraph.tensors[op.inputs[i]].data)
      return fmt::format("has no {} whose sizes or positions are computed", name);
  if (!isAmong(op.code, {GATHER_ND, MEAN, SUM})) return {};
  const int mostAxes = op.code == GATHER_ND ? kMostIndexedOnMicro : kMostSummedOnMicro;
  const Shape& listed = subgraph.tensors[op.inputs[1]].type.shape;
  if (listed.rank() == 0 || provenAtMost(listed[-1], mostAxes)) return {};
  return fmt::format("has no {} along more than {} axes", name, mostAxes);
}

std::string obstacleTo(const Operator& op, const Subgraph& subgraph, Runtime runtime) {
  const std::string name = tflite::EnumNameBuiltinOperator(op.code);
  if (runtime == Runtime::Micro && kernelOf(op.code).microTypes == 0) return "has no " + name;
  if (hasOverlongWindow(op, subgraph))
    return fmt::format("has no {} whose window is longer than its input", name);
  std::string obstacle = obstacleInData(op, subgraph, runtime, name);
  if (obstacle.empty() && runtime == Runtime::Micro) obstacle = obstacleOnMicro(op, subgraph, name);
  return obstacle;
}

}  // namespace

bool Kernel::takes(DType dtype, Runtime runtime) const {
  return ((runtime == Runtime::Micro ? microTypes : liteRtTypes) & bit(dtype)) != 0;
}

const Kernel& kernelOf(Builtin code) {
  const Kernel* found = std::ranges::find(kKernels, code, &Kernel::code);
  CF_ASSERT(found != std::end(kKernels));
  return *found;
}

int mostAxesOf(const Kernel& kernel, DType dtype, Runtime runtime) {
  const Builtin code = kernel.code;
  if (runtime == Runtime::LiteRt) {
    // XNNPACK claims these whatever their rank, and then fails.
    const bool isClaimed = isAmong(
        code, {CONCATENATION, FULLY_CONNECTED, MEAN, REDUCE_MAX, REDUCE_MIN, SOFTMAX, SPLIT, SUM});
    return isClaimed && dtype == DType::F32 ? 6 : kernel.mostAxes;
  }
  if (isAmong(code, {PRELU, STRIDED_SLICE})) return 4;
  if (isAmong(code, {BROADCAST_TO, MEAN, SUM, TRANSPOSE})) return 5;
  // The other kernels copy a shape into a class that has room for 6 sizes.
  const bool readsSizesInPlace =
      isAmong(code, {ASSIGN_VARIABLE, GATHER, GATHER_ND, IF, RESHAPE, SPLIT, SPLIT_V, WHILE});
  return readsSizesInPlace ? kernel.mostAxes : std::min(kernel.mostAxes, 6);
}

int mostBroadcastAxesOf(Builtin code) {
  if (code == ADD || code == MUL) return 6;
  return isAmong(code, {DIV, MAXIMUM, MINIMUM, SELECT_V2, SUB}) ? 5 : 4;
}

Status checkKernels(const Program& program, Runtime runtime) {
  std::optional<Refusal> refusal;
  std::set<std::string> seen;
  for (const Subgraph& subgraph : program.subgraphs) {
    for (const Operator& op : subgraph.operators) {
      const std::string obstacle = obstacleTo(op, subgraph, runtime);
      if (obstacle.empty() || !seen.insert(obstacle).second) continue;
      if (refusal) {
        refusal->notes.push_back(fmt::format("at {}, it also {}", op.loc, obstacle));
      } else {
        refusal = refuse(Reason::UnsupportedOperator, op.loc, "{} {}", nameOf(runtime), obstacle);
      }
    }
  }
  if (refusal) return *refusal;
  for (const Subgraph& subgraph : program.subgraphs)
    for (const Slot& slot : subgraph.tensors)
      if (!slot.type.isTensor() || !tflite::tensorTypeOf(slot.type.dtype))
        return refuse(Reason::UnsupportedFeature, slot.name, "{} cannot hold a value of type {}",
                      nameOf(runtime), slot.type.str());
  return ok();
}

}  // namespace cellfuse::tflite_writer
