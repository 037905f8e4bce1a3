#include <algorithm>

#include "ir/indexing.h"
#include "read/cntk/ops/lowering.h"

// Convolution and pooling. CNTK slides a window along every static axis; the channels are only an
// axis that the window covers, or does not move along.

namespace cellfuse::cntk {
namespace {

/// How the window moves along one axis.
struct Slide {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  bool isCentred = false;
  /// The padding. A negative amount leaves elements out.
  int64_t before = 0;
  int64_t after = 0;

  int64_t reach() const { return (window - 1) * dilation + 1; }
  bool isIdle() const { return window == 1 && stride == 1 && before == 0 && after == 0; }
};

using Slides = std::vector<Slide>;

// A short list is for the fastest axes. Its last entry serves the window's other axes too.
Ints extended(Ints fastestFirst, size_t windowRank, size_t rank, int64_t otherwise) {
  if (!fastestFirst.empty() && fastestFirst.size() < windowRank)
    fastestFirst.resize(windowRank, int64_t{fastestFirst.back()});
  fastestFirst.resize(rank, otherwise);
  return {fastestFirst.rbegin(), fastestFirst.rend()};
}

Slides readSlides(const Call& call, const Ints& window, size_t rank) {
  if (window.size() > rank) call.malformed("the window has more axes than the operand");
  const auto read = [&](std::string_view key, int64_t otherwise) {
    const Ints sizes = call.shape(key, Ints{otherwise});
    return extended({sizes.rbegin(), sizes.rend()}, window.size(), rank, otherwise);
  };
  const Ints strides = read("strides", 1);
  const Ints dilations = read("dilation", 1);
  const Ints before = read("lowerPad", 0);
  const Ints after = read("upperPad", 0);
  const Ints centred = extended(call.integers("autoPadding"), window.size(), rank, 0);
  const Ints windows = extended({window.rbegin(), window.rend()}, 0, rank, 1);
  Slides slides;
  for (size_t i = 0; i < rank; ++i) {
    if (std::min({windows[i], strides[i], dilations[i]}) < 1 || std::min(before[i], after[i]) < 0)
      call.malformed("its window, strides or padding are impossible");
    slides.push_back({windows[i], strides[i], dilations[i], centred[i] != 0, before[i], after[i]});
  }
  return slides;
}

/// Settles the padding for an axis of `size`.
void fit(const Call& call, Slide& slide, const Dim& size) {
  const bool roundsUp = call.flag("ceilOutDim");
  if (slide.isCentred) {
    slide.before = (slide.reach() - 1) / 2;
    slide.after = slide.reach() - 1 - slide.before;
  }
  if (!size.isConstant()) {
    if (slide.stride <= (roundsUp ? 1 : 2) || !(slide.isCentred || roundsUp)) return;
    reject(
        call.refusal(Reason::UnsupportedFeature, "its padding depends on a size that is not fixed")
            .advise("fix the input's sizes with --shape"));
  }
  const int64_t room = size.value() + slide.before + slide.after - slide.reach();
  if (room < 0) call.malformed("the window is larger than the operand");
  const int64_t span = (room + (roundsUp ? slide.stride - 1 : 0)) / slide.stride * slide.stride;
  // The windows' centres leave as much out at one end as at the other.
  if (slide.isCentred) slide.before -= (size.value() - 1 - span) / 2;
  slide.after = span + slide.reach() - slide.before - size.value();
}

void fitAll(const Call& call, Slides& slides, const Dims& sizes) {
  for (size_t i = 0; i < slides.size(); ++i) fit(call, slides[i], sizes[i]);
}

Attributes attributesOf(const Slides& slides) {
  Ints windows;
  Ints strides;
  Ints dilations;
  Ints pads(2 * slides.size());
  for (const Slide& slide : slides) {
    pads[windows.size()] = std::max<int64_t>(slide.before, 0);
    pads[windows.size() + slides.size()] = std::max<int64_t>(slide.after, 0);
    windows.push_back(slide.window);
    strides.push_back(slide.stride);
    dilations.push_back(slide.dilation);
  }
  Attributes attrs{{"kernel_shape", windows}, {"strides", strides}, {"pads", pads}};
  if (std::ranges::max(dilations) > 1) attrs.set("dilations", dilations);
  return attrs;
}

/// x: [rows, channels, axes...] without what the first window leaves out.
Value* cropped(Builder& b, Value* x, const Slides& slides) {
  for (int64_t i = 0; i < std::ssize(slides); ++i)
    if (slides[i].before < 0) x = b.slice(x, 2 + i, -slides[i].before, kFarIndex);
  return x;
}

/// With one axis of rows for the dynamic axes, and back.
Value* toRows(Builder& b, const Flow& x) { return flatten(b, x.value, 0, x.dynamicRank); }

Flow fromRows(Builder& b, Value* rows, const Flow& x) {
  if (x.dynamicRank == kBatch || rows->rank() < 1) return x.with(rows);
  return x.with(regroup(b, rows, 0, 1, sizesOf(b, x.value, 0, x.dynamicRank)));
}

Flows lowerPooling(Call& call) {
  constexpr int kMostPooledAxes = 3;
  Builder& b = call.b;
  const Flow& x = call[0];
  if (x.staticRank() == 0) call.malformed("a scalar cannot be pooled");
  const bool takesMaximum = call.integer("poolingType") == 0;
  Slides slides = readSlides(call, call.shape("poolingWindowShape"), x.staticRank());
  fitAll(call, slides, x.staticDims());
  const auto firstMoving = std::ranges::find_if_not(slides, &Slide::isIdle);
  const int idle = static_cast<int>(firstMoving - slides.begin());
  slides.erase(slides.begin(), firstMoving);
  if (slides.empty()) return {x};
  if (slides.size() > kMostPooledAxes) call.unsupported("it pools over more than three axes");
  if (std::ranges::any_of(slides,
                          [](const Slide& s) { return std::max(s.before, s.after) >= s.window; }))
    call.unsupported("a window lies wholly in the padding");

  Value* rows = toRows(b, x);
  Attributes attrs = attributesOf(slides);
  if (!takesMaximum && call.flag("includePad")) attrs.set("count_include_pad", 1);
  Value* y = b.add(takesMaximum ? Op::MaxPool : Op::AveragePool,
                   {cropped(b, flatten(b, rows, 1, 1 + idle), slides)}, attrs);
  if (y->rank() < 2) call.malformed("the window does not fit the operand");
  return {fromRows(b, regroup(b, y, 1, 2, sizesOf(b, rows, 1, 1 + idle)), x)};
}

// x: [rows, maps, axes...] and w: [maps, channels, window...]. It is the gradient of the
// convolution that makes x.
Value* convolveBackwards(Call& call, Value* x, Value* w, Slides slides) {
  Builder& b = call.b;
  const Ints wanted = call.function.attributes["outputShape"].shape().value_or(Ints{0});
  const bool isGiven = wanted.size() == slides.size() && !contains(wanted, 0);
  slides.erase(slides.begin());
  if (slides.empty() || !x->shape()[1].sameAs(w->shape()[0]))
    call.unsupported("the kernel {} does not cover the channels of {}", w->shape().str(),
                     x->shape().str());
  Ints uncovered(2 * size_t{2 + slides.size()});
  for (int64_t i = 0; i < std::ssize(slides); ++i) {
    Slide& slide = slides[i];
    const Dim span = (x->shape()[2 + i] - 1) * slide.stride;
    const Dim size = isGiven           ? Dim(wanted[1 + i])
                     : slide.isCentred ? span + 1
                                       : span + (slide.window - slide.before - slide.after);
    if (slide.dilation != 1) call.unsupported("it is both transposed and dilated");
    fit(call, slide, size);
    uncovered[2 + i] = std::max<int64_t>(-slide.before, 0);
    uncovered[2 + i + x->rank()] = std::max<int64_t>(-slide.after, 0);
  }
  Value* y = b.add(Op::ConvTranspose, {x, w}, attributesOf(slides));
  return std::ranges::max(uncovered) == 0 ? y : b.add(Op::Pad, {y, b.ints(uncovered)});
}

// x: [rows, channels, axes...] and w: [maps, channels, window...].
Value* convolve(Call& call, Value* x, Value* w, Slides slides) {
  Builder& b = call.b;
  const int64_t groups = call.integer("groups", 1);
  const Dims sizes(x->shape().dims().begin() + 1, x->shape().dims().end());
  if (groups < 1) call.malformed("it has {} groups", groups);
  slides.front().window *= groups;
  fitAll(call, slides, sizes);
  const Slide channels = slides.front();
  if (slides.size() > 1 && sizes.front().is(channels.window) && channels.before == 0 &&
      channels.after == 0) {
    slides.erase(slides.begin());
    Attributes attrs = attributesOf(slides);
    if (groups > 1) attrs.set("group", groups);
    return b.add(Op::Conv, {cropped(b, x, slides), w}, attrs);
  }
  if (groups > 1) call.unsupported("the groups do not cover the channels");
  // The window moves along the channels too, and each map's results lie together there.
  Value* y = b.add(Op::Conv, {cropped(b, b.unsqueeze(x, {1}), slides), b.unsqueeze(w, {1})},
                   attributesOf(slides));
  return y->rank() < 3 ? y : flatten(b, y, 1, 3);
}

Flows lowerConvolution(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[1];
  const int rank = x.staticRank();
  const std::optional<Ints> kernel = call[0].value->shape().constant();
  if (call[0].dynamicRank != kNoBatch || !kernel)
    call.unsupported("its kernel has dynamic axes or free sizes");
  if (rank == 0 || std::ssize(*kernel) < rank)
    call.malformed("the kernel {} does not fit {}", call[0].value->shape().str(),
                   x.value->shape().str());
  if (std::ssize(*kernel) > rank + 1) call.unsupported("its maps have several axes");
  if (contains(call.integers("sharing"), 0))
    call.unsupported("its weights are not shared between positions");
  const Slides slides = readSlides(call, {kernel->end() - rank, kernel->end()}, rank);
  Value* w = withStaticRank(b, call[0], rank + 1);
  Value* y = (call.flag("transpose") ? convolveBackwards : convolve)(call, toRows(b, x), w, slides);
  return {fromRows(b, y, x)};
}

// The number of steps that a convolution along the sequence leaves. That axis follows the channels.
Flows lowerConvolutionSequenceShape(Call& call) {
  Builder& b = call.b;
  const Flow& x = call[1];
  const int rank = x.staticRank() + 1;
  const std::optional<Ints> kernel = call[0].value->shape().constant();
  if (!x.isSequence() || rank < 2 || !kernel || std::ssize(*kernel) < rank)
    call.malformed("its kernel does not fit its sequence");
  if (x.lengths) call.unsupported("the data decides the lengths of its sequences");
  const Slides slides = readSlides(call, {kernel->end() - rank, kernel->end()}, rank);
  const Slide& time = slides[1];
  const int64_t lost = time.isCentred ? 1 : time.reach() - time.before - time.after;
  Value* steps = b.add(Op::Add, {b.sizeOf(x.value, 0), b.intScalar(time.stride - lost)});
  steps = b.cast(b.add(Op::Div, {steps, b.intScalar(time.stride)}), x.value->dtype());
  return {{spread(b, steps, {b.sizeOf(x.value, 1), b.intScalar(1)}), kBatch}};
}

constexpr Lowering kWindowLowerings[] = {
    {Primitive::Convolution, 2, 2, lowerConvolution},
    {Primitive::ConvolutionSequenceShape, 2, 2, lowerConvolutionSequenceShape},
    {Primitive::Pooling, 1, 1, lowerPooling},
};

}  // namespace

Lowerings windowLowerings() { return kWindowLowerings; }

}  // namespace cellfuse::cntk
