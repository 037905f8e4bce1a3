#include "read/keras/layers/window.h"

#include <algorithm>

#include "read/common/tensorflow/ops/resize.h"
#include "read/common/tensorflow/ops/steps.h"
#include "read/keras/layers/math.h"

namespace cellfuse::keras {
namespace {

/// TensorFlow's "same" padding for sizes that are only known at run time.
Value* padSame(Builder& b, Value* x, const Window& window, double filler) {
  Values before{b.ints({0, 0})};
  Values after = before;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const auto stride = static_cast<double>(window.strides[i]);
    const Term last = Term{b, b.sizeOf(x, static_cast<int64_t>(i) + 2)} - 1.0;
    const Term total = (static_cast<double>(window.extent(i) - 1) - last.apply(Op::Mod, stride))
                           .apply(Op::Max, 0.0);
    before.push_back(total / 2.0);
    after.push_back(total - before.back());
  }
  before.insert(before.end(), after.begin(), after.end());
  return b.add(Op::Pad, {x, b.shapeFrom(before), b.scalar(x->dtype(), filler)});
}

}  // namespace

Ints perAxis(const Config& setting, int rank, int64_t otherwise) {
  Ints values = setting.isNull() ? Ints{otherwise} : setting.integers();
  if (values.size() == 1) values.resize(rank, int64_t{values[0]});
  if (std::ssize(values) != rank || std::ranges::min(values) < 1)
    malformed("the setting '{}' needs {} positive numbers", setting.key(), rank);
  return values;
}

Value* toChannelsFirst(Call& call, Value* x, int channelAxis) {
  return call.channelsFirst() ? x : call.b.moveAxis(x, x->rank() - 1, channelAxis);
}

Value* fromChannelsFirst(Call& call, Value* x, int channelAxis) {
  if (x->rank() <= channelAxis) malformed("the shape of its input does not fit the layer");
  return call.channelsFirst() ? x : call.b.moveAxis(x, channelAxis, x->rank() - 1);
}

Value* resizeImages(Call& call, Value* x, Value* height, Value* width,
                    const std::string& interpolation) {
  using enum tf::Interpolation;
  if (interpolation != "nearest" && interpolation != "bilinear" && interpolation != "bicubic")
    unsupported("{} interpolation cannot be converted, only nearest, bilinear and bicubic",
                interpolation);
  // The Keras that had several backends kept to TensorFlow 1's resize.
  const bool isHalfPixel = call.since(2, 4) || call.context.version.isTensorFlows;
  const auto grid = isHalfPixel ? tf::PixelGrid::HalfPixel : tf::PixelGrid::FromOrigin;
  const auto method = interpolation == "nearest"    ? Nearest
                      : interpolation == "bilinear" ? Bilinear
                                                    : Bicubic;
  return call.b.cast(tf::resizeImages(call.b, x, height, width, method, grid), x->dtype());
}

Window Window::of(const Call& call, Ints size) {
  const auto rank = static_cast<int>(size.size());
  Window window{std::move(size), perAxis(call.config["strides"], rank),
                perAxis(call.config["dilation_rate"], rank), call.config["padding"].text("valid")};
  const std::string& padding = window.padding;
  if (padding != "valid" && padding != "same" && padding != "causal" && padding != "full")
    malformed("'{}' is not a kind of padding", padding);
  return window;
}

Attributes Window::attributes(Builder& b, Value*& x, std::optional<double> filler) const {
  const size_t rank = size.size();
  Attributes attrs;
  tf::describeWindow(attrs, size, strides, dilations);
  Ints pads(2 * rank);
  bool dependsOnSize = false;
  bool autoPadFits = std::ranges::max(dilations) == 1;
  for (size_t i = 0; i < rank && padding != "valid"; ++i) {
    int64_t total = extent(i) - 1;
    if (padding != "same") {
      pads[i] = total;
      pads[i + rank] = padding == "full" ? total : 0;
      continue;
    }
    const int64_t length = staticSize(x, static_cast<int64_t>(i) + 2);
    dependsOnSize |= length < 0 && strides[i] > 1 && total > 0;
    autoPadFits &= extent(i) >= strides[i];  // Runtimes do not clamp a negative padding.
    if (length > 0) total = std::max<int64_t>(total - (length - 1) % strides[i], 0);
    pads[i] = total / 2;
    pads[i + rank] = total - total / 2;
  }
  if (!dependsOnSize) {
    if (std::ranges::max(pads) > 0) attrs.set("pads", pads);
  } else if (autoPadFits) {
    attrs.set("auto_pad", "SAME_UPPER");
  } else if (filler) {
    x = padSame(b, x, *this, *filler);
  } else {
    unsupported("its strides exceed its window, which needs the input's size; fix it with --shape");
  }
  return attrs;
}

Value* convolve(Call& call, Value* x, const Tensor& kernel, const Window& window, Value* bias,
                int64_t groups) {
  Builder& b = call.b;
  const int rank = kernel.rank() - 2;
  const int64_t channels = staticSize(x, 1);
  if (groups < 1 || kernel.dim(-1) % groups != 0 ||
      (channels >= 0 && channels != kernel.dim(-2) * groups))
    malformed("a kernel of the shape {} does not fit {} channels in {} groups",
              Shape::of(kernel.dims()).str(), x->shape()[1].str(), groups);
  Value* weights = tf::filterFrom(b, b.constant(kernel), rank);
  // Theano convolves, where the others correlate.
  for (int i = 0; call.context.fromTheano && i < rank; ++i) {
    if (window.padding == "same" && (window.size[i] % 2 == 0 || window.strides[i] > 1))
      unsupported("Theano's 'same' padding with strides or an even kernel cannot be converted");
    weights = b.flip(weights, i + 2);
  }
  Attributes attrs = window.attributes(b, x, 0);
  attrs.set("group", groups);
  return b.add(Op::Conv, bias ? Values{x, weights, bias} : Values{x, weights}, std::move(attrs));
}

}  // namespace cellfuse::keras
