#include "targets/tflite/integer/plan/flow.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

struct IntegerKernel {
  Builtin code;
  Role role;
  /// The widest integers that it takes, in TF Lite 2.14 and in a Micro of March 2025.
  int liteRtBits = 16;
  int microBits = 16;
};

using enum Role;

// clang-format off
constexpr IntegerKernel kIntegerKernels[] = {
    {BROADCAST_TO, Move},             {CONCATENATION, Move},
    {DEPTH_TO_SPACE, Move, 8, 8},     {SPACE_TO_DEPTH, Move, 8, 8},
    {DYNAMIC_UPDATE_SLICE, Move},     {EXPAND_DIMS, Move},
    {FILL, Move},                     {GATHER, Move, 16, 8},
    {GATHER_ND, Move, 16, 8},         {MIRROR_PAD, Move, 16, 8},
    {PAD, Move},                      {PADV2, Move},
    {RESHAPE, Move},                  {REVERSE_V2, Move},
    {SELECT_V2, Move},                {SLICE, Move},
    {SPLIT, Move},                    {SPLIT_V, Move},
    {SQUEEZE, Move},                  {STRIDED_SLICE, Move},
    {TILE, Move, 8},                  {TRANSPOSE, Move, 16, 8},
    {AVERAGE_POOL_2D, Move},          {MAX_POOL_2D, Move},
    {REDUCE_MAX, Move, 16, 8},        {REDUCE_MIN, Move},
    {RESIZE_BILINEAR, Move, 16, 8},   {RESIZE_NEAREST_NEIGHBOR, Move},

    {CONV_2D, Product},               {DEPTHWISE_CONV_2D, Product},
    {FULLY_CONNECTED, Product},       {TRANSPOSE_CONV, Product},
    {UNIDIRECTIONAL_SEQUENCE_LSTM, Lstm, 8},

    {ADD, Arithmetic},                {SUB, Arithmetic},
    {MUL, Arithmetic},                {BATCH_MATMUL, Arithmetic},
    {MEAN, Arithmetic},               {SUM, Arithmetic},
    {ELU, Arithmetic, 8, 8},          {LEAKY_RELU, Arithmetic},

    {MAXIMUM, Clamp},                 {MINIMUM, Clamp},
    {RELU, Clamp},                    {RELU6, Clamp},
    {RELU_N1_TO_1, Clamp},

    {LOGISTIC, Function},             {TANH, Function},
    {SOFTMAX, Function},              {LOG_SOFTMAX, Function, 8, 8},

    {EQUAL, Comparison},              {NOT_EQUAL, Comparison},
    {GREATER, Comparison},            {GREATER_EQUAL, Comparison},
    {LESS, Comparison},               {LESS_EQUAL, Comparison},

    {CAST, Flag},                     {SHAPE, Inspection},
    {ARG_MAX, Inspection, 8, 8},      {ARG_MIN, Inspection, 8, 8},

    {ASSIGN_VARIABLE, Control},       {CALL_ONCE, Control},
    {IF, Control},                    {READ_VARIABLE, Control},
    {VAR_HANDLE, Control},            {WHILE, Control},
};
// clang-format on

bool hasFiniteWeights(const Operator& op, const Subgraph& subgraph, size_t skipped) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (i == skipped || op.inputs[i] == kAbsent) continue;
    const Slot& slot = subgraph.tensors[op.inputs[i]];
    if (slot.type.dtype != DType::F32 || slot.isVariable) continue;
    if (!slot.data || slot.data->size() == 0 || std::isinf(Interval::of(*slot.data).magnitude()))
      return false;
  }
  return true;
}

// The integer kernel keeps the step between two positions in 1024ths of a pixel. What that rounds
// away adds up along the axis.
bool hasExactSteps(const Operator& resize, const Subgraph& subgraph) {
  constexpr int64_t kPartsOfPixel = 1024;
  const int64_t corner = resize.options.getInt("align_corners");
  return std::ranges::all_of(Ints{1, 2}, [&](int axis) {
    const Dim from = subgraph.tensors[resize.inputs[0]].type.shape[axis] - corner;
    const Dim to = subgraph.tensors[resize.outputs[0]].type.shape[axis] - corner;
    if (from.isConstant() && to.isConstant())
      return to.is(0) || kPartsOfPixel * from.value() % to.value() == 0;
    for (int64_t factor = 1; factor <= kPartsOfPixel; factor *= 2)
      if (to.sameAs(from * factor)) return true;
    return false;
  });
}

// Whether the kernel takes what this operator gives it.
bool isWithinKernel(const Operator& op, const Subgraph& subgraph, Role role) {
  constexpr int kMostBroadcastAxes = 4;
  const auto input = [&](size_t i) -> const Slot& { return subgraph.tensors[op.inputs[i]]; };
  if (isAmong(op.code, {ADD, SUB, MUL}))
    return input(0).type.shape.sameAs(input(1).type.shape) ||
           subgraph.tensors[op.outputs[0]].type.shape.rank() <= kMostBroadcastAxes;
  if (op.code == LEAKY_RELU)
    return op.options.getFloat("alpha") > 0 && op.options.getFloat("alpha") <= 1;
  if (op.code == RESIZE_BILINEAR) return hasExactSteps(op, subgraph);
  if (op.code == AVERAGE_POOL_2D)
    return checkedElementCount(op.options.getInts("kernel_shape")) <= kMostAddends;
  if (role == Product) return hasFiniteWeights(op, subgraph, ProductInputs(op).x);
  if (role == Lstm) return hasFiniteWeights(op, subgraph, 0);
  if (role == Table) return hasFiniteWeights(op, subgraph, 1);
  if (role == Comparison) return numberIn(input(0)) || numberIn(input(1));
  return role != Flag || input(0).type.dtype == DType::Bool;
}

// Whether other operators can do its work in 16 bits, where Micro's kernel cannot.
bool hasWideSpelling(const Operator& op, const Subgraph& subgraph) {
  constexpr int kMostAxes = 5;
  if (!isAmong(op.code, {GATHER, REDUCE_MAX, TRANSPOSE})) return false;
  const Shape& shape = subgraph.tensors[op.inputs[0]].type.shape;
  const Slot& second = subgraph.tensors[op.inputs[1]];
  if (!shape.constant() || shape.rank() > kMostAxes) return false;
  if (op.code == TRANSPOSE) return shortMovingAxisOf(op, subgraph).has_value();
  return second.type.shape.elementCount().is(1) && (op.code == GATHER || second.data);
}

}  // namespace

std::optional<int> shortMovingAxisOf(const Operator& op, const Subgraph& subgraph) {
  constexpr int64_t kMostSlices = 10;
  const Shape& shape = subgraph.tensors[op.inputs[0]].type.shape;
  const std::optional<Tensor>& perm = subgraph.tensors[op.inputs[1]].data;
  std::optional<int> best;
  for (int axis = 0; perm && axis < shape.rank(); ++axis) {
    Ints others = perm->toInts();
    std::erase_if(others, [&](int64_t other) { return other == axis || shape[other].is(1); });
    const int64_t size = shape[axis].value();
    if (std::ranges::is_sorted(others) && size <= (best ? shape[*best].value() : kMostSlices))
      best = axis;
  }
  return best;
}

std::optional<double> numberIn(const Slot& slot) {
  if (!slot.data || slot.data->size() != 1 || std::isnan(slot.data->doubleAt(0)))
    return std::nullopt;
  return slot.data->doubleAt(0);
}

std::optional<Bounds> boundsOf(const Operator& op, const Subgraph& subgraph) {
  if (op.code == RELU) return Bounds{0, {0, INFINITY}};
  if (op.code == RELU6) return Bounds{0, {0, 6}};
  if (op.code == RELU_N1_TO_1) return Bounds{0, {-1, 1}};
  for (const size_t i : {0, 1}) {
    const Slot& other = subgraph.tensors[op.inputs[1 - i]];
    const std::optional<double> bound = numberIn(other);
    if (bound && other.type.shape.rank() <= subgraph.tensors[op.inputs[i]].type.shape.rank())
      return Bounds{i,
                    op.code == MAXIMUM ? Interval{*bound, INFINITY} : Interval{-INFINITY, *bound}};
  }
  return std::nullopt;
}

void classify(Step& step, const Subgraph& subgraph, Runtime runtime) {
  const Operator& op = *step.op;
  const auto hasFloats = [&](Id id) {
    return id != kAbsent && subgraph.tensors[id].type.dtype == DType::F32;
  };
  const auto* kernel = std::ranges::find(kIntegerKernels, op.code, &IntegerKernel::code);
  step.role = kernel == std::end(kIntegerKernels) ? Float : kernel->role;
  if (step.role == Control) return;
  if ((std::ranges::none_of(op.inputs, hasFloats) && std::ranges::none_of(op.outputs, hasFloats)) ||
      subgraph.tensors[op.outputs[0]].isVariable) {
    step.role = None;
    return;
  }
  if (step.role == Float) return;
  step.mostBits = runtime == Runtime::Micro ? kernel->microBits : kernel->liteRtBits;
  if (op.code == GATHER && subgraph.tensors[op.inputs[0]].data) step.role = Table;
  if (step.role == Move && hasWideSpelling(op, subgraph)) step.mostBits = 16;
  if (!isWithinKernel(op, subgraph, step.role)) step.role = Float;
}

}  // namespace cellfuse::tflite_writer::integer
