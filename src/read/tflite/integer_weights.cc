#include <cmath>

#include "ir/indexing.h"
#include "ops/views.h"
#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {
namespace {

/// The axis of a product's weights that has the result's channels.
std::optional<int> channelAxisOf(const Node& node) {
  if (node.is(Op::Conv)) return 0;
  if (node.is(Op::ConvTranspose)) return 1;
  if (node.is(Op::Gemm)) return op::Gemm(node).transposesB() ? 0 : 1;
  if (node.is(Op::MatMul)) return node.operand(1)->rank() - 1;
  return std::nullopt;
}

/// Null unless `weights` are those of `stored`, in any order within each channel. The integers are
/// unsigned, because ONNX Runtime's sums of signed ones overflow on processors without VNNI.
Value* asIntegers(Builder& b, const Tensor& weights, int axis, const TensorEntry& stored) {
  const auto* given = stored.table->quantization()->scale();
  const int64_t count = given ? given->size() : 0;
  if (checkedElementCount(stored.dims()) != weights.size() || axis < 0 ||
      (count != 1 && count != weights.dim(axis)))
    return nullptr;
  const std::vector<double> scales(given->begin(), given->end());
  std::vector<double> zeros(count, stored.type() == TensorType::UINT8 ? 0 : 128);
  for (int64_t channel = 0; channel < count; ++channel) {
    zeros[channel] += static_cast<double>(stored.zeroPoint(channel));
    if (zeros[channel] < 0 || zeros[channel] > 255) return nullptr;
  }

  Tensor levels = Tensor::uninitialized(DType::U8, weights.dims());
  const int64_t run = stridesOf(weights.dims())[axis];
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int64_t channel = i / run % count;
    const double steps = std::round(weights.doubleAt(i) / scales[channel]);
    const double level = steps + zeros[channel];
    if (static_cast<float>(steps * scales[channel]) != weights.doubleAt(i) || level < 0 ||
        level > 255)
      return nullptr;
    levels.setDouble(i, level);
  }
  const Ints dims = count == 1 ? Ints() : Ints{count};
  return b.add(Op::DequantizeLinear,
               {b.constant(levels), b.constant(Tensor::fromDoubles(DType::F32, dims, scales)),
                b.constant(Tensor::fromDoubles(DType::U8, dims, zeros))},
               count == 1 ? Attributes() : Attributes{{"axis", axis}});
}

void restoreIn(Node& product, int axis, const Call& call) {
  const Tensor* weights = product.operand(1)->constant();
  if (!weights || weights->dtype() != DType::F32) return;
  Builder b(product);
  for (const int index : call.op.inputs) {
    if (index < 0 || !call.graph.tensors[index].isQuantized ||
        call.graph.tensors[index].data.empty())
      continue;
    if (Value* integers = asIntegers(b, *weights, axis, call.graph.tensors[index]))
      return product.setOperand(1, integers);
  }
}

}  // namespace

void restoreIntegerWeights(const Call& call, Node* first) {
  for (Node* node = first; node; node = node->next()) {
    for (const auto& nested : node->regions()) restoreIntegerWeights(call, nested->front());
    if (const std::optional<int> axis = channelAxisOf(*node)) restoreIn(*node, *axis, call);
  }
}

}  // namespace cellfuse::lite
