// Products, convolution, pooling, normalisation and resizing.

#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

// (x, weights: [out, in], bias?)
Values lowerFullyConnected(Call& call) {
  const auto& options = call.options<tflite::FullyConnectedOptions>();
  if (options.weights_format() != tflite::FullyConnectedOptionsWeightsFormat::DEFAULT)
    call.unsupported("shuffled weights");
  if (!isFloat(call.input(0)->dtype()) || !isFloat(call.resultType()))
    call.unsupported("integers that have no scale");
  call.requireRank(1, 2);
  Builder& b = call.b;
  Value* x = call.input(0);
  Value* weights = b.cast(call.input(1), x->dtype());
  Value* y = nullptr;
  if (x->rank() == 2 && x->shape()[1].sameAs(weights->shape()[1])) {
    y = b.add(Op::Gemm, {x, weights}, {{"transB", 1}});
  } else {
    if (!options.keep_num_dims())
      x = tf::reshapeTo(b, x, b.shapeFrom({b.intScalar(-1), b.sizeOf(weights, 1)}));
    y = b.add(Op::MatMul, {x, b.transpose(weights, {1, 0})});
  }
  return call.activated(y, options.fused_activation_function(), call.input(2));
}

Values lowerBatchMatMul(Call& call) {
  const auto& options = call.options<tflite::BatchMatMulOptions>();
  return call.same({{"adj_x", options.adj_x()}, {"adj_y", options.adj_y()}});
}

template <class Options>
tf::NodeAttributes windowOf(const Options& options) {
  Ints strides{1, options.stride_h(), options.stride_w(), 1};
  Ints dilations(4, 1);
  if constexpr (requires { options.dilation_h_factor(); })
    dilations = {1, options.dilation_h_factor(), options.dilation_w_factor(), 1};
  if constexpr (requires { options.stride_d(); }) {
    strides.insert(strides.begin() + 1, options.stride_d());
    dilations.insert(dilations.begin() + 1, options.dilation_d_factor());
  }
  return {{"padding", tflite::EnumNamePadding(options.padding())},
          {"strides", strides},
          {"dilations", dilations}};
}

// The bias is the input after `operands`.
template <class Options>
Values convolve(Call& call, std::string_view name, const Values& operands) {
  const auto& options = call.options<Options>();
  const Values y = call.tensorFlow(name, operands, windowOf(options));
  return call.activated(y[0], options.fused_activation_function(), call.input(operands.size()));
}

// The filter is [out, height, width, in].
Values lowerConv(Call& call) {
  call.requireRank(1, 4);
  return convolve<tflite::Conv2DOptions>(
      call, "Conv2D", {call.input(0), call.b.transpose(call.input(1), {1, 2, 3, 0})});
}

Values lowerTransposedConv(Call& call) {
  call.requireRank(1, 4);
  call.requireRank(2, 4);
  return convolve<tflite::TransposeConvOptions>(
      call, "Conv2DBackpropInput",
      {call.input(0), call.b.transpose(call.input(1), {1, 2, 0, 3}), call.input(2)});
}

// The filter is [1, height, width, out]. The option depth_multiplier may be wrong.
Values lowerDepthwiseConv(Call& call) {
  call.requireRank(1, 4);
  const Shape& shape = call.input(1)->shape();
  Dim channels = call.input(0)->shape()[3];
  if (!channels.isConstant()) {
    const Ints declared = call.graph.tensors[call.op.inputs[0]].dims();
    if (declared.size() == 4) channels = declared[3];
  }
  if (!shape.constant() || !channels.isConstant()) call.unsupported("unknown sizes");
  Value* filter =
      call.b.reshape(call.input(1), {shape[1].value(), shape[2].value(), channels.value(), -1});
  return convolve<tflite::DepthwiseConv2DOptions>(call, "DepthwiseConv2dNative",
                                                  {call.input(0), filter});
}

Values lowerConv3d(Call& call) {
  return convolve<tflite::Conv3DOptions>(call, "Conv3D", {call.input(0), call.input(1)});
}

Values lowerTransposedConv3d(Call& call) {
  call.requireRank(2, 5);
  return convolve<tflite::Conv3DOptions>(call, "Conv3DBackpropInputV2",
                                         {call.input(0), call.input(1), call.input(2)});
}

Values lowerPool(Call& call) {
  const auto& options = call.options<tflite::Pool2DOptions>();
  tf::NodeAttributes window = windowOf(options);
  window.push_back({"ksize", Ints{1, options.filter_height(), options.filter_width(), 1}});
  const bool isL2 = call.op.code == L2_POOL_2D;
  const Term x = call.term(0);
  const Values y = call.tensorFlow(call.op.code == MAX_POOL_2D ? "MaxPool" : "AvgPool",
                                   {isL2 ? x * x : x}, window);
  return call.activated(isL2 ? call.b.add(Op::Sqrt, y) : y[0], options.fused_activation_function());
}

Values lowerSoftmax(Call& call) {
  const float beta = call.options<tflite::SoftmaxOptions>().beta();
  return call.tensorFlow("Softmax", {beta == 1 ? call.term(0) : call.term(0) * beta});
}

Values lowerL2Normalization(Call& call) {
  constexpr double kSmallestNorm = 1e-6;
  const Term x = call.term(0);
  const Term norm =
      x.apply(Op::ReduceL2, call.b.ints({-1})).apply(Op::Max, x.number(kSmallestNorm));
  return call.activated(x / norm,
                        call.options<tflite::L2NormOptions>().fused_activation_function());
}

Values lowerLrn(Call& call) {
  const auto& options = call.options<tflite::LocalResponseNormalizationOptions>();
  return call.same({{"depth_radius", options.radius()},
                    {"bias", options.bias()},
                    {"alpha", options.alpha()},
                    {"beta", options.beta()}});
}

template <class Options>
Values lowerResize(Call& call) {
  const auto& options = call.options<Options>();
  return call.same({{"align_corners", options.align_corners()},
                    {"half_pixel_centers", options.half_pixel_centers()}});
}

constexpr Lowering kNetworkLowerings[] = {
    {AVERAGE_POOL_2D, 1, lowerPool},
    {BATCH_MATMUL, 2, lowerBatchMatMul, "BatchMatMulV2"},
    {CONV_2D, 2, lowerConv},
    {CONV_3D, 2, lowerConv3d},
    {CONV_3D_TRANSPOSE, 3, lowerTransposedConv3d},
    {DEPTHWISE_CONV_2D, 2, lowerDepthwiseConv},
    {FULLY_CONNECTED, 2, lowerFullyConnected},
    {L2_NORMALIZATION, 1, lowerL2Normalization},
    {L2_POOL_2D, 1, lowerPool},
    {LOCAL_RESPONSE_NORMALIZATION, 1, lowerLrn, "LRN"},
    {MAX_POOL_2D, 1, lowerPool},
    {RESIZE_BILINEAR, 2, lowerResize<tflite::ResizeBilinearOptions>, "ResizeBilinear"},
    {RESIZE_NEAREST_NEIGHBOR, 2, lowerResize<tflite::ResizeNearestNeighborOptions>,
     "ResizeNearestNeighbor"},
    {SOFTMAX, 1, lowerSoftmax},
    {TRANSPOSE_CONV, 3, lowerTransposedConv},
};

}  // namespace

Lowerings networkLowerings() { return kNetworkLowerings; }

}  // namespace cellfuse::lite
