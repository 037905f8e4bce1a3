#include <algorithm>
#include <bit>

#include "ops/query.h"
#include "ops/views.h"
#include "targets/tflite/emit/emitter.h"

// Products, convolutions, pools and the Fourier transform.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

Id dense(Emitter& e, Id x, Id weights, const Type& type) {
  const Dims& sizes = type.shape.dims();
  const int rank = e.shape(x).rank();
  if (rank <= mostAxesOf(kernelOf(FULLY_CONNECTED), type.dtype, e.runtime()) ||
      std::ranges::count(sizes, false, &Dim::isConstant) > 1)
    return e.add(FULLY_CONNECTED, {x, weights, kAbsent}, type,
                 {{"keep_num_dims", rank == 2 ? 0 : 1}});
  const Dim rows = Shape(Dims(sizes.begin(), sizes.end() - 1)).elementCount();
  const Id matrix = e.reshape(x, {rows, e.shape(weights)[1]});
  return e.reshape(dense(e, matrix, weights, {type.dtype, Dims{rows, sizes.back()}}), sizes);
}

Ids product(Emitter& e, const Node& node) {
  const Value* x = node.operand(0);
  const Value* weights = node.operand(1);
  const Type& type = node.result()->type();
  if (weights->constant() && weights->rank() == 2 && x->dtype() == DType::F32) {
    const Id input = e(x);
    return {dense(e, input, e.transpose(e(weights), {1, 0}), type)};
  }
  if (x->rank() < 2 || weights->rank() < 2) return {};
  return {e.add(BATCH_MATMUL, {e(x), e(weights)}, type)};
}

Attributes windowOf(const Node& node) {
  Attributes options = node.attrs();
  for (const char* name : {"strides", "dilations"})
    if (!options.has(name)) options.set(name, Ints(node.operand(0)->rank() - 2, 1));
  options.set("same", op::Sliding(node).padsSame());
  return options;
}

Ids convolution(Emitter& e, const Node& node) {
  const Type& type = node.result()->type();
  const Id x = e(node.operand(0));
  Id weights = e(node.operand(1));
  if (!type.shape[-1].isConstant()) return {};
  const int64_t filters = type.shape[-1].value();
  const op::Sliding sliding(node);
  const Id bias =
      sliding.bias() ? e(sliding.bias()) : e.constant(Tensor::zeros(type.dtype, {filters}));
  Attributes options = windowOf(node);
  const int64_t groups = sliding.groups();
  if (type.shape.rank() == 5)
    return groups == 1 ? Ids{e.add(CONV_3D, {x, weights, bias}, type, options)} : Ids();
  if (groups == 1 || !e.shape(weights)[3].is(1))
    return {e.add(CONV_2D, {x, weights, bias}, type, options)};
  options.set("depth_multiplier", filters / groups);
  weights = e.transpose(weights, {3, 1, 2, 0});
  return {e.add(DEPTHWISE_CONV_2D, {x, weights, bias}, type, options)};
}

Ids onChannelsLast(Emitter& e, const Node& node) {
  const Attributes& attrs = node.attrs();
  const Type& type = node.result()->type();
  const Id x = e(node.operand(0));
  switch (op::ChannelsLast(node).operation()) {
    case Op::Conv:
      return convolution(e, node);
    case Op::ConvTranspose: {
      Ids inputs{e.narrow(e(op::ChannelsLast(node).resultShape())), e(node.operand(1)), x};
      if (const Value* bias = op::Sliding(node).bias()) inputs.push_back(e(bias));
      return {e.add(TRANSPOSE_CONV, inputs, type, windowOf(node))};
    }
    case Op::MaxPool:
      return {e.add(MAX_POOL_2D, {x}, type, windowOf(node))};
    case Op::AveragePool:
      return {e.add(AVERAGE_POOL_2D, {x}, type, windowOf(node))};
    case Op::Resize:
      return {e.add(op::ChannelsLast(node).isLinear() ? RESIZE_BILINEAR : RESIZE_NEAREST_NEIGHBOR,
                    {x, e.narrow(e(node.operand(1)))}, type, attrs)};
    case Op::DepthToSpace:
      return {e.add(DEPTH_TO_SPACE, {x}, type, attrs)};
    case Op::SpaceToDepth:
      return {e.add(SPACE_TO_DEPTH, {x}, type, attrs)};
    case Op::LRN: {
      const op::LRN given(node);
      const int64_t size = given.size();
      if (size % 2 == 0) return {};
      return {e.add(LOCAL_RESPONSE_NORMALIZATION, {x}, type,
                    {{"radius", size / 2},
                     {"bias", given.bias()},
                     {"alpha", given.alpha() / static_cast<float>(size)},
                     {"beta", given.beta()}})};
    }
    default:
      return {};
  }
}

Ids spectrum(Emitter& e, const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Dim length = shape[1];
  if (shape.rank() != 3 || !shape[2].is(1) || !length.isConstant() ||
      !std::has_single_bit(static_cast<uint64_t>(length.value())) ||
      (node.operand(1) && constantInt(node.operand(1)) != length.value()) ||
      !op::DFT(node).isOneSided() || op::DFT(node).isInverse())
    return {};
  const Dim bins = length.value() / 2 + 1;
  const Id rows = e.reshape(e(node.operand(0)), {shape[0], 1, length});
  const Id complex = e.add(RFFT2D, {rows, e.ints({1, length.value()})},
                           {DType::Complex64, Dims{shape[0], 1, bins}});
  Ids parts;
  for (const Builtin part : {REAL, IMAG})
    parts.push_back(
        e.reshape(e.add(part, {complex}, {DType::F32, e.shape(complex)}), {shape[0], bins, 1}));
  return {e.concat(parts, 2)};
}

}  // namespace

Ids emitNetwork(Emitter& e, const Node& node) {
  if (node.is(Op::MatMul)) return product(e, node);
  if (node.is(Op::DFT)) return spectrum(e, node);
  return node.is(Op::ChannelsLast) ? onChannelsLast(e, node) : Ids();
}

}  // namespace cellfuse::tflite_writer
