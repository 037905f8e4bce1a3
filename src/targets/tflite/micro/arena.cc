#include "targets/tflite/micro/arena.h"

#include <algorithm>

// Micro keeps its records, and the state that lasts, at one end of the arena. The other end holds
// in turn what a kernel looks at while it prepares, the planner's tables, and the tensors. The
// sizes of its structures are the largest that they have on x86-64, from March 2025 to October
// 2026.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

constexpr int64_t kArenaAlignment = 16;
constexpr int64_t kPointer = 8;
// With those that record allocations, as Micro's Python package has them.
constexpr int64_t kAllocators = 528;
constexpr int64_t kPerSubgraph = 24;
constexpr int64_t kPerOperator = 64;
constexpr int64_t kPerTensor = 24;
constexpr int64_t kPerResource = 40;
// While it prepares and plans.
constexpr int64_t kPerRequest = 16;
constexpr int64_t kSpareRequests = 12;
constexpr int64_t kPerLifetime = 32;
constexpr int64_t kPerPlannedBlock = 40;

// What a kernel keeps for each of its operators: the options, and data of its own.
// clang-format off
constexpr std::pair<Builtin, int64_t> kKernelBytes[] = {
    {ABS, 32},             {ADD, 80},                {ARG_MAX, 4},          {ARG_MIN, 4},
    {ASSIGN_VARIABLE, 16}, {AVERAGE_POOL_2D, 72},    {BATCH_MATMUL, 68},    {CALL_ONCE, 20},
    {CAST, 8},             {CONCATENATION, 56},      {CONV_2D, 124},        {CUMSUM, 52},
    {DEPTHWISE_CONV_2D, 124}, {DEPTH_TO_SPACE, 4},   {DEQUANTIZE, 32},      {DIV, 36},
    {ELU, 256},            {EQUAL, 32},              {FULLY_CONNECTED, 96}, {GATHER, 8},
    {GREATER, 32},         {GREATER_EQUAL, 32},      {HARD_SWISH, 32},      {IF, 24},
    {LEAKY_RELU, 36},      {LESS, 32},               {LESS_EQUAL, 32},      {LOGISTIC, 16},
    {LOG_SOFTMAX, 48},     {MAX_POOL_2D, 72},        {MEAN, 52},            {MIRROR_PAD, 36},
    {MUL, 52},             {NOT_EQUAL, 32},          {PAD, 64},             {PADV2, 64},
    {PRELU, 32},           {QUANTIZE, 32},           {REDUCE_MAX, 52},      {RELU, 32},
    {RELU6, 16},           {RESHAPE, 36},            {RESIZE_BILINEAR, 4},  {RSQRT, 32},
    {RESIZE_NEAREST_NEIGHBOR, 4}, {SELECT_V2, 16},   {SHAPE, 4},            {SOFTMAX, 84},
    {SPACE_TO_DEPTH, 4},   {SPLIT, 4},               {SPLIT_V, 4},          {SQUEEZE, 36},
    {STRIDED_SLICE, 120},  {SUB, 72},                {SUM, 52},             {TANH, 16},
    {TRANSPOSE_CONV, 116}, {UNIDIRECTIONAL_SEQUENCE_LSTM, 704}, {VAR_HANDLE, 32}, {WHILE, 24},
};
// clang-format on

int64_t alignedUp(int64_t bytes) {
  return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

int64_t elementsIn(const Type& type) { return type.shape.elementCount().value(); }
int64_t bytesIn(const Type& type) {
  return static_cast<int64_t>(byteSizeOf(type.dtype, elementsIn(type)));
}
int64_t int32sFor(int64_t count) { return alignedUp(4 * count); }

// The full description of a tensor, which a kernel gets while it prepares, and a port for good.
int64_t descriptionOf(const Slot& slot) {
  constexpr int64_t kPlain = 64;
  constexpr int64_t kQuantization = 32;
  return slot.scales.empty() ? kPlain : kPlain + kQuantization + 4 * std::ssize(slot.scales);
}

/// What one operator takes besides its tensors.
class Needs {
 public:
  Needs(const Operator& op, const Subgraph& subgraph) : op_(op), subgraph_(subgraph) {}

  int64_t kept() const {
    const auto* row =
        std::ranges::find(kKernelBytes, op_.code, &std::pair<Builtin, int64_t>::first);
    return kPerOperator + (row == std::end(kKernelBytes) ? 0 : row->second) + keptTables();
  }

  int64_t whilePreparing() const {
    int64_t bytes = op_.inputs.empty() ? 0 : descriptionOf(input(0));
    for (const Ids* ids : {&op_.inputs, &op_.outputs})
      for (const Id id : *ids) bytes += id == kAbsent ? 0 : descriptionOf(subgraph_.tensors[id]);
    const bool looksTwice =
        isAmong(op_.code, {CONV_2D, DEPTHWISE_CONV_2D, MEAN, REDUCE_MAX, SUM, TRANSPOSE_CONV});
    return looksTwice ? 2 * bytes : bytes;
  }

  Ints scratch() const {
    if (op_.code == UNIDIRECTIONAL_SEQUENCE_LSTM) {
      constexpr int kCellState = 19;
      return Ints(4, bytesIn(input(kCellState).type));
    }
    if (op_.code == TRANSPOSE_CONV && !isFloat(result().dtype)) return {4 * bytesIn(result())};
    if (!isAmong(op_.code, {MEAN, MIRROR_PAD, REDUCE_MAX, SUM})) return {};
    const int64_t perAxis = int32sFor(input(0).type.shape.rank());
    if (op_.code == MIRROR_PAD) return {perAxis, perAxis};
    Ints sizes{perAxis, bytesIn(input(1).type)};
    if (op_.code != REDUCE_MAX && !isFloat(result().dtype))
      sizes.insert(sizes.begin(), int32sFor(elementsIn(result())));
    return sizes;
  }

 private:
  const Slot& input(size_t index) const { return subgraph_.tensors[op_.inputs[index]]; }
  const Type& result() const { return subgraph_.tensors[op_.outputs[0]].type; }

  int64_t keptTables() const {
    constexpr int64_t kSoftmaxTable = int64_t{2} * 513;
    const auto sizes = [&] { return int32sFor(result().shape.rank() + 1); };
    // A multiplier and a shift for each channel, which a convolution has even in float.
    const auto rescaling = [&] { return 2 * int32sFor(result().shape[-1].value()); };
    // clang-format off
    switch (op_.code) {
      case CONV_2D: case DEPTHWISE_CONV_2D: case TRANSPOSE_CONV: return rescaling();
      case FULLY_CONNECTED: return input(1).scales.size() > 1 ? rescaling() : 0;
      case GATHER: case GATHER_ND: return sizes();
      // It keeps the second factor transposed.
      case BATCH_MATMUL: return alignedUp(kPerTensor) + 2 * sizes() + alignedUp(bytesIn(input(1).type));
      case SOFTMAX: return input(0).type.dtype == DType::I16 ? 2 * alignedUp(kSoftmaxTable) : 0;
      default: return 0;
    }
    // clang-format on
  }

  const Operator& op_;
  const Subgraph& subgraph_;
};

/// When Micro's planner takes each tensor and scratch buffer to be in use.
class Lifetimes {
 public:
  explicit Lifetimes(const Program& program)
      : program_(program), tensors_(program.subgraphs.size()), scratch_(program.subgraphs.size()) {
    mark(0);
  }

  std::vector<Block> blocks() const {
    std::vector<Block> all;
    for (const auto* kind : {&tensors_, &scratch_})
      for (const std::vector<Block>& blocks : *kind)
        std::ranges::copy_if(blocks, std::back_inserter(all), [](const Block& block) {
          return block.bytes > 0 && block.first >= 0;
        });
    return all;
  }

 private:
  void mark(int64_t index) {
    const Subgraph& subgraph = program_.subgraphs[index];
    std::vector<Block>& blocks = tensors_[index];
    for (const Slot& slot : subgraph.tensors)
      blocks.push_back(
          {slot.data || slot.isVariable || slot.isResource ? 0 : alignedUp(bytesIn(slot.type))});
    const auto use = [&](const Ids& ids) {
      for (const Id id : ids) {
        if (id == kAbsent) continue;
        if (blocks[id].first < 0) blocks[id].first = now_;
        blocks[id].last = now_;
      }
    };
    use(subgraph.inputs);
    for (const Operator& op : subgraph.operators) {
      ++now_;
      use(op.outputs);
      for (const char* role : {"init", "cond", "body", "then", "else"}) {
        if (!op.options.has(role)) continue;
        ++now_;
        mark(op.options.getInt(role));
      }
      use(op.inputs);
      use(op.outputs);
      for (const int64_t bytes : Needs(op, subgraph).scratch())
        scratch_[index].push_back({alignedUp(bytes), now_, now_});
    }
    use(subgraph.outputs);
  }

  const Program& program_;
  // Both by subgraph.
  std::vector<std::vector<Block>> tensors_;
  std::vector<std::vector<Block>> scratch_;
  int now_ = 0;
};

int64_t portBytesOf(const Subgraph& main) {
  int64_t bytes = 0;
  for (const Ids* ids : {&main.inputs, &main.outputs}) {
    bytes += alignedUp(kPointer * std::ssize(*ids));
    for (const Id id : *ids) bytes += descriptionOf(main.tensors[id]);
  }
  return bytes;
}

}  // namespace

int64_t arenaSizeOf(const Program& program) {
  int64_t kept = kAllocators + kPerSubgraph * std::ssize(program.subgraphs);
  int64_t tensors = 0;
  int64_t requests = 0;
  int64_t preparing = 0;
  for (const Subgraph& subgraph : program.subgraphs) {
    tensors += std::ssize(subgraph.tensors);
    for (const Slot& slot : subgraph.tensors)
      kept += kPerTensor + (slot.isVariable ? alignedUp(bytesIn(slot.type)) : 0);
    for (const Operator& op : subgraph.operators) {
      const Needs needs(op, subgraph);
      kept += needs.kept();
      requests += std::ssize(needs.scratch());
      preparing = std::max(preparing, needs.whilePreparing());
    }
  }
  kept += kPointer * requests;
  for (const Resource& resource : program.resources)
    kept += kPerResource + alignedUp(bytesIn(resource.type));

  const std::vector<Block> blocks = Lifetimes(program).blocks();
  const int64_t planning = kPointer * std::ssize(program.subgraphs) +
                           kPerLifetime * (tensors + requests) +
                           kPerPlannedBlock * std::ssize(blocks);
  const int64_t loading = kPerRequest * (requests + kSpareRequests) + std::max(preparing, planning);
  const int64_t running = portBytesOf(program.subgraphs.front()) + plannedSizeOf(blocks);
  const int64_t needed = kept + std::max(loading, running);
  // For what alignment wastes, and for structures that grow in other versions.
  constexpr int64_t kShareToSpare = 32;
  return alignedUp(needed + needed / kShareToSpare + 3 * kArenaAlignment);
}

}  // namespace cellfuse::tflite_writer
