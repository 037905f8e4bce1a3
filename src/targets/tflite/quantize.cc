#include <algorithm>
#include <cmath>
#include <map>

#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// Below these counts of elements, the bytes saved are not worth an operator or the error.
constexpr int64_t kFewestForFloat16 = 64;
constexpr int64_t kFewestForInt8 = 1024;

bool isFloatConstant(const Subgraph& subgraph, Id id) {
  if (id == kAbsent) return false;
  const std::optional<Tensor>& data = subgraph.tensors[id].data;
  return data && data->dtype() == DType::F32;
}

// The inputs that a hybrid kernel takes as int8, all or none. They are a fused operator's matrices
// and peepholes.
std::vector<size_t> weightInputsOf(const Operator& op, const Subgraph& subgraph) {
  switch (op.code) {
    case CONV_2D: {
      const auto channels = [&](size_t i) { return subgraph.tensors[op.inputs[i]].type.shape[3]; };
      return channels(0).sameAs(channels(1)) ? std::vector<size_t>{1} : std::vector<size_t>{};
    }
    case FULLY_CONNECTED:
      return {1};
    case GATHER:
      return {0};
    case UNIDIRECTIONAL_SEQUENCE_RNN:
      return {1, 2};
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      return {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 16};
    case BIDIRECTIONAL_SEQUENCE_LSTM:
      return {1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 16,
              18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 33};
    default:
      return {};
  }
}

// Symmetric, with one scale for each index of axis 0 or one for all.
Slot quantized(const Tensor& weights, bool byRow) {
  constexpr float kLargest = 127;
  const int64_t width = weights.size() / (byRow ? weights.dim(0) : 1);
  Tensor stored = Tensor::uninitialized(DType::I8, weights.dims());
  Floats scales;
  for (int64_t first = 0; first < weights.size(); first += width) {
    const std::span<const float> row = weights.data<float>().subspan(first, width);
    const auto [low, high] = std::ranges::minmax(row);
    const float step = std::max(-low, high) / kLargest;
    const float scale = scales.emplace_back(std::isnormal(step) ? step : 1);
    std::ranges::transform(row, stored.mutableData<int8_t>().begin() + first,
                           [&](float x) { return static_cast<int8_t>(std::lround(x / scale)); });
  }
  return {.type = Type::of(stored), .data = stored, .scales = scales};
}

}  // namespace

void storeAsFloat16(Subgraph& subgraph, bool onlyIfExact) {
  std::vector<Operator> operators;
  const auto count = static_cast<Id>(subgraph.tensors.size());
  for (Id id = 0; id < count; ++id) {
    std::optional<Tensor>& data = subgraph.tensors[id].data;
    if (!isFloatConstant(subgraph, id) || data->size() < kFewestForFloat16) continue;
    constexpr float kLargestHalf = 65504;
    const auto fits = [](float x) { return std::abs(x) <= kLargestHalf; };
    if (!std::ranges::all_of(data->data<float>(), fits)) continue;
    const Tensor half = data->cast(DType::F16);
    if (onlyIfExact && !(half.cast(DType::F32) == *data)) continue;
    data.reset();
    operators.push_back({DEQUANTIZE, {subgraph.add({.type = Type::of(half), .data = half})}, {id}});
  }
  subgraph.operators.insert(subgraph.operators.begin(), operators.begin(), operators.end());
}

void storeAsInt8(Subgraph& subgraph) {
  std::map<std::pair<Id, bool>, Id> stored;
  std::vector<Operator> operators;
  for (Operator& op : subgraph.operators) {
    std::vector<size_t> weights = weightInputsOf(op, subgraph);
    std::erase_if(weights, [&](size_t i) { return op.inputs[i] == kAbsent; });
    int64_t size = 0;
    const bool canStore = std::ranges::all_of(weights, [&](size_t i) {
      if (!isFloatConstant(subgraph, op.inputs[i])) return false;
      const Tensor& data = *subgraph.tensors[op.inputs[i]].data;
      size += data.size();
      return std::ranges::all_of(data.data<float>(), [](float x) { return std::isfinite(x); });
    });
    // A table is looked up, and one that starts a state must land in its variable directly.
    const bool isTable = op.code == GATHER;
    if (!canStore || size < kFewestForInt8 || subgraph.tensors[op.outputs[0]].isVariable) {
      operators.push_back(std::move(op));
      continue;
    }
    const bool byRow = op.code == CONV_2D || op.code == FULLY_CONNECTED;
    for (const size_t i : weights) {
      const auto [entry, isNew] = stored.try_emplace({op.inputs[i], byRow});
      if (isNew)
        entry->second = subgraph.add(quantized(*subgraph.tensors[op.inputs[i]].data, byRow));
      op.inputs[i] = entry->second;
    }
    op.options.set("asymmetric_quantize_inputs", 1);
    const Id result = op.outputs[0];
    if (isTable)
      op.outputs[0] = subgraph.add({.type = {DType::I8, subgraph.tensors[result].type.shape},
                                    .scales = subgraph.tensors[op.inputs[0]].scales});
    operators.push_back(op);
    if (isTable) operators.push_back({DEQUANTIZE, op.outputs, {result}});
  }
  subgraph.operators = std::move(operators);
}

}  // namespace cellfuse::tflite_writer
