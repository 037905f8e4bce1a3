// Convolution and pooling. The IR has channels first; shared passes cancel the transposes.

#include <algorithm>
#include <limits>

#include "ir/indexing.h"
#include "ir/size_names.h"
#include "ops/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

/// How a kernel moves over the spatial axes.
struct Window {
  int rank = 0;
  bool channelsFirst = false;
  bool isSame = false;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;  // All befores, then all afters.

  int64_t extent(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  Value* toChannelsFirst(Builder& b, Value* x) const {
    return channelsFirst ? x : b.transpose(x, movingAxis(rank + 2, rank + 1, 1));
  }
  Value* toSourceLayout(Builder& b, Value* x) const {
    return channelsFirst ? x : b.transpose(x, movingAxis(rank + 2, 1, rank + 1));
  }
};

// The entries for the spatial axes in a list for all axes, whose others must be 1.
Ints spatialPart(const TfNode& node, const Window& window, const Ints& all) {
  if (all.empty()) return Ints(window.rank, 1);
  const auto isSane = [](int64_t size) { return size > 0 && size < kFarIndex; };
  if (std::ssize(all) != window.rank + 2 || !std::ranges::all_of(all, isSane))
    node.malformed("its window does not fit its input");
  if (all[0] != 1 || all[window.channelsFirst ? 1 : window.rank + 1] != 1)
    node.unsupported("a window over the batch or the channels");
  const auto first = all.begin() + (window.channelsFirst ? 2 : 1);
  return Ints(first, first + window.rank);
}

// All but the kernel's size.
Window windowOf(const TfNode& node, int rank, const Ints& strides) {
  const std::string format = node.stringAttr("data_format");
  if (format.find("VECT") != std::string::npos) node.unsupported("the format " + format);
  Window window{.rank = rank,
                .channelsFirst = format.starts_with("NC") || format == "CHANNELS_FIRST",
                .isSame = node.stringAttr("padding") == "SAME",
                .pads = Ints(2 * static_cast<size_t>(rank))};
  window.strides = spatialPart(node, window, strides);
  window.dilations = spatialPart(node, window, node.intsAttr("dilations"));
  if (node.stringAttr("padding") != "EXPLICIT") return window;
  const Ints pairs = node.intsAttr("explicit_paddings");
  if (std::ssize(pairs) != 2 * (int64_t{rank} + 2))
    node.malformed("explicit_paddings does not fit its input");
  for (int axis = 0; axis < rank; ++axis) {
    const size_t pair = axis + (window.channelsFirst ? 2 : 1);
    window.pads[axis] = pairs[2 * pair];
    window.pads[rank + axis] = pairs[2 * pair + 1];
  }
  return window;
}

// A filter is [spatial..., in, out].
Window filterWindow(const TfNode& node) {
  const int rank = node.rank(1);
  if (rank < 3) node.malformed("the filter has too few axes");
  Window window = windowOf(node, rank - 2, node.intsAttr("strides"));
  const std::optional<Ints> sizes = node.input(1)->shape().constant();
  if (!sizes) node.unsupported("a filter whose shape is not constant");
  if (contains(*sizes, 0)) node.malformed("the filter is empty");
  window.kernel.assign(sizes->begin(), sizes->end() - 2);
  return window;
}

// What SAME adds to an axis in all, so that ceil(size / stride) windows fit.
Term samePadding(const Window& window, int axis, Term size) {
  const auto stride = static_cast<double>(window.strides[axis]);
  const auto extent = static_cast<double>(window.extent(axis));
  if (stride == 1 || extent == 1) return size.number(extent - 1);
  return (extent - 1 - (size - 1).apply(Op::Mod, size.number(stride)))
      .apply(Op::Max, size.number(0));
}

// Says the padding of `x` in attributes if it can. Otherwise it returns the operand of a Pad that
// must come first.
Value* describe(Builder& b, const Window& window, Value* x, Attributes& attrs) {
  describeWindow(attrs, window.kernel, window.strides, window.dilations);
  Ints pads = window.pads;
  if (window.isSame) {
    Values bounds(2 * (static_cast<size_t>(window.rank) + 2), b.intScalar(0));
    bool isConstant = true;
    // Runtimes get auto_pad wrong with dilations, and where the windows leave gaps.
    bool isPlain = !attrs.has("dilations");
    for (int axis = 0; axis < window.rank; ++axis) {
      const Dim size = unpinned(x->shape()[axis + 2]);
      const Term total = samePadding(
          window, axis, {b, size.isConstant() ? b.intScalar(size.value()) : b.sizeOf(x, axis + 2)});
      bounds[axis + 2] = total / 2;
      bounds[window.rank + axis + 4] = total - total / 2;
      const std::optional<int64_t> known = constantInt(total);
      pads[axis] = known.value_or(0) / 2;
      pads[window.rank + axis] = known.value_or(0) - pads[axis];
      isConstant &= known.has_value();
      isPlain &= window.kernel[axis] >= window.strides[axis];
    }
    if (!isConstant && !isPlain) return b.shapeFrom(bounds);
    if (!isConstant) {
      attrs.set("auto_pad", std::string("SAME_UPPER"));
      return nullptr;
    }
  }
  if (std::ranges::max(pads) > 0) attrs.set("pads", pads);
  return nullptr;
}

Value* convolve(Builder& b, const TfNode& node, const Window& window, Value* x) {
  if (x->rank() >= 0 && x->rank() != window.rank + 2) node.unsupported("several batch axes");
  x = window.toChannelsFirst(b, x);
  Value* filter = node.input(1);
  const int64_t perGroup = filter->shape()[-2].value();
  const Dim channels = unpinned(x->shape()[1]);
  int64_t groups = channels.isConstant() ? channels.value() / perGroup : node.intAttr("groups", 1);
  if (node.op().starts_with("Depthwise")) {
    Ints sizes = window.kernel;
    sizes.insert(sizes.end(), {1, -1});
    filter = b.reshape(filter, sizes);
    groups = perGroup;
  }
  Attributes attrs;
  if (groups != 1) attrs.set("group", groups);
  if (Value* pads = describe(b, window, x, attrs)) x = b.add(Op::Pad, {x, pads});
  return window.toSourceLayout(b, b.add(Op::Conv, {x, filterFrom(b, filter, window.rank)}, attrs));
}

Values lowerConv(Builder& b, const TfNode& node) {
  return {convolve(b, node, filterWindow(node), node.input(0))};
}

// (sizes of the result, filter, x). The full transposed convolution is cropped by what the forward
// one would pad, and extended over the positions that no window of it would reach.
Values lowerConvTranspose(Builder& b, const TfNode& node) {
  const Window window = filterWindow(node);
  Value* x = window.toChannelsFirst(b, node.input(2));
  const int firstSize = unpinned(node.input(0)->shape()[0]).is(window.rank) ? 0
                        : window.channelsFirst                              ? 2
                                                                            : 1;
  Values changes(2 * (static_cast<size_t>(window.rank) + 2), b.intScalar(0));
  for (int axis = 0; axis < window.rank; ++axis) {
    const Term size = elementOf(b, node.input(0), firstSize + axis);
    const Term full = (sizeOf(b, x, axis + 2) - 1) * static_cast<double>(window.strides[axis]) +
                      static_cast<double>(window.extent(axis));
    const Dim excess = scalarContents(full - size);
    Term before(b, b.intScalar(window.pads[axis]));
    if (window.isSame) before = (full - size).apply(Op::Max, size.number(0)) / 2;
    if (window.isSame && excess.isConstant())
      before = {b, b.intScalar(std::max<int64_t>(excess.value(), 0) / 2)};
    changes[axis + 2] = -before;
    changes[window.rank + axis + 4] = before - (full - size);
  }
  Attributes attrs;
  describeWindow(attrs, window.kernel, window.strides, window.dilations);
  const int channelAxis = window.channelsFirst ? 1 : window.rank + 1;
  const Dim channels =
      firstSize > 0 ? unpinned(scalarContents(elementOf(b, node.input(0), channelAxis))) : Dim();
  if (channels.isConstant() && channels != node.input(1)->shape()[-2]) node.unsupported("groups");

  Value* change = b.shapeFrom(changes);
  const std::optional<Ints> known = constantInts(change);
  const bool onlyCrops = known && std::ranges::max(*known) <= 0;
  if (onlyCrops) {
    Ints pads;
    for (int i = 0; i < std::ssize(*known); ++i)
      if (i % (window.rank + 2) >= 2) pads.push_back(-(*known)[i]);
    if (std::ranges::max(pads) > 0) attrs.set("pads", pads);
  }
  Value* y = b.add(Op::ConvTranspose, {x, filterFrom(b, node.input(1), window.rank)}, attrs);
  return {window.toSourceLayout(b, onlyCrops ? y : b.add(Op::Pad, {y, change}))};
}

template <Op op, int rank>
Values lowerPool(Builder& b, const TfNode& node) {
  const bool hasOperands = node.inputCount() == 3;
  const Ints kernel = hasOperands ? node.ints(1) : node.intsAttr("ksize");
  const Ints strides = hasOperands ? node.ints(2) : node.intsAttr("strides");
  Window window = windowOf(node, rank, strides);
  window.kernel = spatialPart(node, window, kernel);
  Value* x = window.toChannelsFirst(b, node.input(0));
  Attributes attrs;
  Value* pads = describe(b, window, x, attrs);
  if (!pads) return {window.toSourceLayout(b, b.add(op, {x}, attrs))};

  // Padding takes no part in a maximum or a mean.
  const auto pool = [&](Value* values, double padding) {
    Value* padded = b.add(Op::Pad, {values, pads, b.scalar(x->dtype(), padding)});
    return Term(b, padded).apply(op, attrs);
  };
  Value* y = op == Op::MaxPool ? pool(x, -std::numeric_limits<double>::infinity())
                               : pool(x, 0) / pool(b.fill(b.shapeOf(x), x->dtype(), 1), 0);
  return {window.toSourceLayout(b, y)};
}

// Pads the axes after the batch by the rows of `pairs`, or crops them.
Value* padSpatial(Builder& b, Value* x, int rank, Value* pairs, int count, bool crops) {
  const Term flat(b, b.reshape(asIndex(b, pairs), {-1}));
  Values bounds(2 * static_cast<size_t>(rank), b.intScalar(0));
  for (int i = 0; i < 2 * count; ++i) {
    const Term amount = elementOf(b, flat, i);
    bounds[(i % 2) * rank + 1 + i / 2] = crops ? -amount : amount;
  }
  Value* pads = b.shapeFrom(bounds);
  return isZeros(pads) ? x : b.add(Op::Pad, {x, pads});
}

Ints blockShape(const TfNode& node) {
  const int rank = node.rank(0);
  const Ints blocks = node.ints(1);
  if (blocks.empty() || std::ssize(blocks) >= rank || std::ranges::min(blocks) < 1 ||
      !checkedElementCount(blocks))
    node.malformed("the block shape does not fit its input");
  return blocks;
}

// [batch, n * block..., rest...] -> [block... * batch, n..., rest...]
Values lowerSpaceToBatch(Builder& b, const TfNode& node) {
  const Ints blocks = blockShape(node);
  const int rank = node.input(0)->rank();
  const int count = static_cast<int>(blocks.size());
  Value* x = padSpatial(b, node.input(0), rank, node.input(2), count, false);
  Term batch(b, b.sizeOf(x, 0));
  Values parted{batch};
  Values joined;
  Ints perm{0};
  for (int axis = 1; axis < rank; ++axis) {
    const Term size(b, b.sizeOf(x, axis));
    perm.push_back(std::ssize(parted));
    parted.push_back(axis <= count ? size / static_cast<double>(blocks[axis - 1]) : size);
    joined.push_back(parted.back());
    if (axis > count) continue;
    perm.insert(perm.begin() + axis - 1, std::ssize(parted));
    parted.push_back(b.intScalar(blocks[axis - 1]));
    batch = batch * Term(b, parted.back());
  }
  joined.insert(joined.begin(), batch);
  x = b.transpose(reshapeTo(b, x, b.shapeFrom(parted)), perm);
  return {reshapeTo(b, x, b.shapeFrom(joined))};
}

// Padding up to a multiple of the blocks is cropped again. What is left of it, if that is constant.
Value* netPadding(Builder& b, const Value* paddings, const Value* crops) {
  if (!paddings->contents() || !crops->contents() || !haveSameShape(paddings, crops))
    return nullptr;
  Ints net;
  for (size_t i = 0; i < crops->contents()->size(); ++i) {
    const Dim amount = (*paddings->contents())[i] - (*crops->contents())[i];
    if (!amount.isConstant()) return nullptr;
    net.push_back(amount.value());
  }
  return b.ints(net);
}

// BatchToSpace(Conv(SpaceToBatch(x))) is how TensorFlow spells a dilated convolution; one in a
// single dimension has an ExpandDims before the Conv2D and a Squeeze after it. Null for all else.
Value* dilatedConvolution(Builder& b, const TfNode& node, const Ints& blocks) {
  const auto behind = [](const std::optional<TfNode>& user) {
    return user && user->inputCount() > 0 ? user->producer(0) : std::nullopt;
  };
  const bool is1d = blocks.size() == 1;
  const std::optional<TfNode> after = behind(node);
  const std::optional<TfNode> conv = is1d ? behind(after) : after;
  const std::optional<TfNode> before = behind(conv);
  const std::optional<TfNode> parting = is1d ? behind(before) : before;
  if (!after || !conv || !before || !parting || parting->op() != "SpaceToBatchND" ||
      constantInts(parting->input(1)) != blocks || findLowering(conv->op())->lower != lowerConv)
    return nullptr;
  if (is1d &&
      (before->op() != "ExpandDims" || after->op() != "Squeeze" ||
       normalizeAxis(constantInt(before->input(1)).value_or(0), 4) != 1 ||
       (after->intsAttr("squeeze_dims") != Ints{1} && after->intsAttr("squeeze_dims") != Ints{-3})))
    return nullptr;
  Window window = filterWindow(*conv);
  if (window.channelsFirst || conv->stringAttr("padding") != "VALID" ||
      window.rank != std::ssize(blocks) + is1d || std::ranges::max(window.strides) > 1 ||
      std::ranges::max(window.dilations) > 1)
    return nullptr;

  std::ranges::copy(blocks, window.dilations.begin() + is1d);
  Value* x = parting->input(0);
  const int count = static_cast<int>(blocks.size());
  Value* net = netPadding(b, parting->input(2), node.input(2));
  x = padSpatial(b, x, x->rank(), net ? net : parting->input(2), count, false);
  Value* y = convolve(b, *conv, window, is1d ? b.unsqueeze(x, {1}) : x);
  if (is1d) y = b.squeeze(y, {1});
  return net ? y : padSpatial(b, y, node.input(0)->rank(), node.input(2), count, true);
}

Value* interleaveBlocks(Builder& b, Value* x, const Ints& blocks) {
  const int count = static_cast<int>(blocks.size());
  const Term batch = sizeOf(b, x, 0) / static_cast<double>(checkedElementCount(blocks).value_or(1));
  Values parted{b.ints(blocks), batch};
  Values joined{batch};
  Ints perm{count};
  for (int axis = 1; axis < x->rank(); ++axis) {
    const Term size(b, b.sizeOf(x, axis));
    parted.push_back(size);
    joined.push_back(axis <= count ? size * static_cast<double>(blocks[axis - 1]) : size);
    perm.push_back(count + axis);
    if (axis <= count) perm.push_back(axis - 1);
  }
  return reshapeTo(b, b.transpose(reshapeTo(b, x, b.shapeFrom(parted)), perm), b.shapeFrom(joined));
}

Values lowerBatchToSpace(Builder& b, const TfNode& node) {
  const Ints blocks = blockShape(node);
  if (Value* y = dilatedConvolution(b, node, blocks)) return {y};
  Value* y = interleaveBlocks(b, node.input(0), blocks);
  return {padSpatial(b, y, node.input(0)->rank(), node.input(2), static_cast<int>(blocks.size()),
                     true)};
}

constexpr Lowering kConvolutionLowerings[] = {
    {.ops = "AvgPool", .inputs = 1, .lower = lowerPool<Op::AveragePool, 2>, .rank = 4},
    {.ops = "AvgPool3D", .inputs = 1, .lower = lowerPool<Op::AveragePool, 3>, .rank = 5},
    {"BatchToSpaceND", 3, lowerBatchToSpace},
    {"Conv", 2, lowerConv},
    {.ops = "Conv2D DepthwiseConv2dNative", .inputs = 2, .lower = lowerConv, .rank = 4},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", 3, lowerConvTranspose},
    {.ops = "Conv3D", .inputs = 2, .lower = lowerConv, .rank = 5},
    {.ops = "MaxPool", .inputs = 1, .lower = lowerPool<Op::MaxPool, 2>, .rank = 4},
    {.ops = "MaxPool3D", .inputs = 1, .lower = lowerPool<Op::MaxPool, 3>, .rank = 5},
    {.ops = "MaxPoolV2", .inputs = 3, .lower = lowerPool<Op::MaxPool, 2>, .rank = 4},
    {"SpaceToBatchND", 3, lowerSpaceToBatch},
};

}  // namespace

Lowerings convolutionLowerings() { return kConvolutionLowerings; }

}  // namespace cellfuse::tf
