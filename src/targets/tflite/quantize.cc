#include <algorithm>
#include <cmath>
#include <map>

#include "targets/tflite/small_weights.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// Below this count of elements, the bytes saved are not worth an operator or the error.
constexpr int64_t kFewestForFloat16 = 64;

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
    case BIDIRECTIONAL_SEQUENCE_RNN:
      return {};  // LiteRT's hybrid kernel gives wrong results.
    default:
      return weightsOfCell(op.code);
  }
}

class HybridStorer {
 public:
  HybridStorer(Subgraph& subgraph, RoundedWeights& rounded)
      : subgraph_(subgraph), out_(subgraph), rounded_(rounded) {}

  void run() {
    for (const Operator& op : out_.old) {
      std::vector<size_t> weights = weightInputsOf(op, subgraph_);
      std::erase_if(weights, [&](size_t i) { return op.inputs[i] == kAbsent; });
      if (isWorthStoring(op, weights)) {
        rewrite(op, weights);
      } else {
        out_.keep(op);
      }
    }
  }

 private:
  enum class Scales : uint8_t { One, ByRow, ByRowAfterwards };
  struct Stored {
    Id id = kAbsent;
    Floats scales;
  };

  bool isWorthStoring(const Operator& op, const std::vector<size_t>& weights) const {
    int64_t size = 0;
    const bool canStore = std::ranges::all_of(weights, [&](size_t i) {
      const Tensor* data = out_.floatsOf(op.inputs[i]);
      size += data ? data->size() : 0;
      return data && data->size() > 0 &&
             std::ranges::all_of(data->data<float>(), [](float x) { return std::isfinite(x); });
    });
    // A table that starts a state must land in its variable directly.
    return canStore && size >= kFewestForInt8 && !subgraph_.tensors[op.outputs[0]].isVariable;
  }

  // TF Lite 2.14 has a scale for each row only in its convolution.
  Scales scalesOf(const Operator& op) const {
    constexpr int64_t kNarrowestRowOfTable = 8;
    if (op.code == CONV_2D) return Scales::ByRow;
    if (op.code == GATHER) {
      const Tensor& table = *out_.floatsOf(op.inputs[0]);
      if (table.size() < kNarrowestRowOfTable * table.dim(0)) return Scales::One;
    }
    return isAmong(op.code, {FULLY_CONNECTED, GATHER}) && out_.canScaleRows(op)
               ? Scales::ByRowAfterwards
               : Scales::One;
  }

  const Stored& store(Id id, Scales kind) {
    const auto [entry, isNew] = stored_.try_emplace({id, kind});
    if (!isNew) return entry->second;
    const Tensor& weights = *out_.floatsOf(id);
    const int64_t count = kind == Scales::One ? 1 : weights.dim(0);
    const std::optional<quantize::Int8Rows> rows = quantize::quantizeRows(
        weights.reshaped({count, weights.size() / count}), quantize::RowUse::Plain);
    CF_ASSERT(rows);
    rounded_.try_emplace(weights, *rows);
    const Floats scales(rows->scales.data<float>().begin(), rows->scales.data<float>().end());
    return entry->second = {out_.constant(rows->values.reshaped(weights.dims()),
                                          kind == Scales::ByRowAfterwards ? Floats{1} : scales),
                            kind == Scales::ByRowAfterwards ? scales : Floats()};
  }

  void rewrite(const Operator& op, const std::vector<size_t>& weights) {
    const Scales kind = scalesOf(op);
    const Stored& first = store(op.inputs[weights.front()], kind);
    if (op.code == GATHER) return out_.lookUp(op, first.id, first.scales);
    Operator hybrid = op;
    for (const size_t i : weights) hybrid.inputs[i] = store(op.inputs[i], kind).id;
    hybrid.options.set("asymmetric_quantize_inputs", 1);
    if (kind != Scales::ByRowAfterwards) return out_.keep(std::move(hybrid));
    hybrid.inputs[2] = kAbsent;
    hybrid.activation = FusedActivation::NONE;
    const Id sums = out_.append(std::move(hybrid), subgraph_.tensors[op.outputs[0]].type);
    out_.finishProduct(op, sums, first.scales);
  }

  Subgraph& subgraph_;
  Respeller out_;
  RoundedWeights& rounded_;
  std::map<std::pair<Id, Scales>, Stored> stored_;
};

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

void storeAsInt8(Subgraph& subgraph, RoundedWeights& rounded) {
  HybridStorer(subgraph, rounded).run();
}

}  // namespace cellfuse::tflite_writer
