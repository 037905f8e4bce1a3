// A source's int8 weights stay int8 in the file, and DEQUANTIZE makes floats of them. LiteRT does
// that once. Micro does it at every call, into its arena, and knows one scale for each tensor.

#include <algorithm>
#include <map>
#include <set>

#include "ir/walk.h"
#include "quantize/levels.h"
#include "targets/tflite/small_weights.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;
using quantize::Levels;

// Fewer save less than the operator takes, or than a scale and its zero point do.
constexpr int64_t kFewestKeptSmall = 256;
constexpr int64_t kFewestPerScale = 8;

bool hasOneZeroPoint(const Levels& levels) {
  return std::ranges::count(levels.zeroPoints, levels.zeroPoints[0]) ==
         std::ssize(levels.zeroPoints);
}

class ExactStorer {
 public:
  ExactStorer(Subgraph& subgraph, Runtime runtime, bool isRepeated)
      : subgraph_(subgraph),
        readers_(subgraph.countReaders()),
        out_(subgraph),
        isForMicro_(runtime == Runtime::Micro),
        isRepeated_(isRepeated) {}

  void run() {
    for (const Operator& op : out_.old) rewrite(op);
  }

 private:
  std::vector<size_t> weightsOf(Builtin code) const {
    if (code == GATHER) return {0};
    if (code == BATCH_MATMUL) return {0, 1};
    if (isAmong(code, {CONV_2D, CONV_3D, DEPTHWISE_CONV_2D, FULLY_CONNECTED, TRANSPOSE_CONV}))
      return {1};
    // Micro would hold all of a cell's matrices in its arena at once.
    return isForMicro_ ? std::vector<size_t>() : weightsOfCell(code);
  }

  const std::optional<Levels>& levelsOf(Id id) {
    const auto [entry, isNew] = levels_.try_emplace(id);
    const Tensor* floats = isNew ? out_.floatsOf(id) : nullptr;
    if (floats && floats->size() >= kFewestKeptSmall && (!isForMicro_ || floats->rank() <= 4))
      entry->second = quantize::exactLevelsOf(*floats, kFewestPerScale);
    return entry->second;
  }

  void rewrite(Operator op) {
    for (const size_t i : weightsOf(op.code)) {
      const std::optional<Levels>& levels = levelsOf(op.inputs[i]);
      if (!levels || subgraph_.tensors[op.outputs[0]].isVariable) continue;
      const bool hasOneScale = levels->scales.size() == 1;
      const bool isByRow = levels->axis == 0 && hasOneZeroPoint(*levels) && out_.canScaleRows(op);
      if (op.code == GATHER && (hasOneScale || isByRow))
        return out_.lookUp(op, withOneScale(*levels, levels->values),
                           hasOneScale ? Floats() : levels->scales);
      // Micro would pay at every step of a loop.
      if (isForMicro_ && isRepeated_) continue;
      // Unrolled steps share their weights, which are then best restored once.
      if (isForMicro_ && op.code == FULLY_CONNECTED && isByRow && readers_[op.inputs[i]] == 1)
        return multiplyInBlocks(op, *levels);
      const auto [entry, isNew] = restored_.try_emplace(op.inputs[i]);
      if (isNew) entry->second = restore(*levels, op.loc);
      op.inputs[i] = entry->second;
    }
    out_.keep(std::move(op));
  }

  // Of several scales, none is applied.
  Id withOneScale(const Levels& levels, const Tensor& values) {
    return out_.constant(values, {levels.scales.size() == 1 ? levels.scales[0] : 1},
                         {hasOneZeroPoint(levels) ? levels.zeroPoints[0] : 0});
  }

  Id dequantize(Id stored, const Location& loc) {
    return out_.append({.code = DEQUANTIZE, .inputs = {stored}, .loc = loc},
                       {DType::F32, subgraph_.tensors[stored].type.shape});
  }

  Id restore(const Levels& levels, const Location& loc) {
    if (!isForMicro_ || levels.scales.size() == 1)
      return dequantize(out_.constant(levels.values, levels.scales, levels.zeroPoints, levels.axis),
                        loc);
    Id weights = dequantize(withOneScale(levels, levels.values), loc);
    const auto apply = [&](Builtin code, const Floats& numbers) {
      const Id operand = out_.constant(alongAxis(numbers, levels.axis, levels.values.rank()));
      weights = out_.append({.code = code, .inputs = {weights, operand}, .loc = loc},
                            subgraph_.tensors[weights].type);
    };
    if (!hasOneZeroPoint(levels)) apply(SUB, {levels.zeroPoints.begin(), levels.zeroPoints.end()});
    apply(MUL, levels.scales);
    return weights;
  }

  // The arena then holds only a part of the matrix at a time.
  void multiplyInBlocks(const Operator& op, const Levels& levels) {
    constexpr int64_t kWeightsInBlock = 4096;
    constexpr int64_t kMostBlocks = 10;  // What Micro's CONCATENATION takes.
    const Type& type = subgraph_.tensors[op.outputs[0]].type;
    const int64_t rows = levels.values.dim(0);
    const int64_t wanted = std::min((levels.values.size() - 1) / kWeightsInBlock + 1, kMostBlocks);
    const int64_t height = (rows - 1) / wanted + 1;
    Operator product = op;
    product.activation = FusedActivation::NONE;
    Ids parts;
    for (int64_t first = 0; first < rows; first += height) {
      const Tensor block = levels.values.rows(first, std::min(height, rows - first));
      product.inputs = {op.inputs[0], dequantize(withOneScale(levels, block), op.loc), kAbsent};
      Dims sizes = type.shape.dims();
      sizes.back() = block.dim(0);
      parts.push_back(out_.append(product, {DType::F32, sizes}));
    }
    const Operator join{.code = CONCATENATION,
                        .inputs = parts,
                        .options = {{"axis", type.shape.rank() - 1}},
                        .loc = op.loc};
    out_.finishProduct(op, parts.size() == 1 ? parts[0] : out_.append(join, type),
                       levels.scales.size() == 1 ? Floats{1} : levels.scales);
  }

  Subgraph& subgraph_;
  std::vector<int> readers_;
  Respeller out_;
  bool isForMicro_;
  bool isRepeated_;
  std::map<Id, std::optional<Levels>> levels_;
  std::map<Id, Id> restored_;
};

}  // namespace

bool hasIntegerWeights(const Graph& graph) {
  const auto isSmallInteger = [](const Value* value) {
    return value && value->constant() && isInteger(value->dtype()) && bitsOf(value->dtype()) <= 8;
  };
  bool found = false;
  walk(graph.body(), [&](const Node& node) {
    found |= node.is(Op::DequantizeLinear) || std::ranges::any_of(node.operands(), isSmallInteger);
  });
  return found;
}

void storeExactlyAsInt8(Program& program, Runtime runtime) {
  // A caller comes before the subgraphs that it calls.
  std::set<int64_t> repeated;
  for (int64_t index = 0; Subgraph& subgraph : program.subgraphs) {
    const bool isRepeated = repeated.contains(index++);
    for (const Operator& op : subgraph.operators) {
      if (op.code == WHILE) repeated.insert(op.options.getInt("body"));
      if (op.code == IF && isRepeated)
        repeated.insert({op.options.getInt("then"), op.options.getInt("else")});
    }
    ExactStorer(subgraph, runtime, isRepeated).run();
  }
}

}  // namespace cellfuse::tflite_writer
