#include <algorithm>

#include "ops/query.h"
#include "targets/lower/expansions.h"
#include "targets/lower/window.h"

namespace cellfuse::lowering {
namespace {

// x has its channels last, and w is [O, C/groups, kernel...].
Value* convolve(Builder& b, Value* x, Value* w, Value* bias, const Slides& slides, int64_t groups) {
  const int last = x->rank() - 1;
  if (slides.size() == 3 && groups > 1) {
    const auto part = [&](Value* whole, int axis, int64_t size, int64_t group) {
      return whole ? b.slice(whole, axis, group * size, (group + 1) * size) : nullptr;
    };
    const int64_t outputs = w->shape()[0].value() / groups;
    Values parts;
    for (int64_t group = 0; group < groups; ++group)
      parts.push_back(convolve(b, part(x, last, w->shape()[1].value(), group),
                               part(w, 0, outputs, group), part(bias, 0, outputs, group), slides,
                               1));
    return b.concat(parts, last);
  }
  // A dilated one along three axes may yet be taken apart, which is simpler without padding.
  const bool mayPad = slides.size() < 3 || std::ranges::count(slides, 1, &Slide::dilation) == 3;
  const bool same = mayPad && !isUnpadded(slides) && matchesSame(x, slides);
  Value* filter = slides.size() == 3 ? b.transpose(w, {2, 3, 4, 1, 0}) : toChannelsLast(b, w);
  if (slides.size() == 1) filter = b.unsqueeze(filter, {1});
  return slideOver(b, Op::Conv, {same ? x : padded(b, x, slides, 0), filter, bias}, slides, same,
                   w->shape()[0], {{"group", groups}});
}

// The builtin, which has neither groups nor dilations. w is [C, O, kernel...].
Value* transposedBuiltin(Builder& b, Value* x, Value* w, Value* bias, Slides slides) {
  const bool isLine = slides.size() == 1;
  Slides crops = slides;
  bool same = true;
  bool grows = false;
  for (Slide& crop : crops) {
    const int64_t before = crop.before->constant()->intAt(0);
    const int64_t after = crop.after->constant()->intAt(0);
    const int64_t overlap = crop.kernel - crop.stride;
    same &= overlap >= 0 && before == overlap / 2 && after == overlap - before;
    grows |= before < 0 || after < 0;
    crop.before = b.intScalar(-before);
    crop.after = b.intScalar(-after);
  }
  if (isLine) {
    x = b.unsqueeze(x, {1});
    w = b.unsqueeze(w, {2});
    slides.insert(slides.begin(), Slide{});
  }
  Values shape{b.sizeOf(x, 0)};
  for (const Slide& slide : slides)
    shape.push_back(sizeOf(b, x, std::ssize(shape)) * static_cast<double>(slide.stride) +
                    static_cast<double>(same ? 0 : slide.kernel - slide.stride));
  shape.push_back(b.sizeOf(w, 1));
  Dims sizes;
  for (const Value* size : shape) sizes.push_back(scalarContents(size));
  Value* y = channelsLast(
      b, Op::ConvTranspose,
      {x, b.transpose(w, {1, 2, 3, 0}), grows ? nullptr : bias, b.shapeFrom(shape)}, sizes,
      {{"auto_pad", std::string(same ? "SAME_UPPER" : "VALID")},
       {"strides", Ints{slides[0].stride, slides[1].stride}}});
  if (isLine) y = b.squeeze(y, {1});
  if (!same) y = padded(b, y, crops, 0);
  return grows && bias ? b.add(Op::Add, {y, bias}) : y;
}

// stride - 1 zeros after each position of `axis`.
Value* spreadOut(Builder& b, Value* x, int axis, int64_t stride) {
  if (stride == 1) return x;
  // With the later axes joined, the rank stays within what PAD takes.
  Term outer = sizeOf(b, x, 0);
  Values sizes;
  for (int other = 0; other < x->rank(); ++other) {
    const Term size = sizeOf(b, x, other);
    if (other > 0 && other <= axis) outer = outer * size;
    sizes.push_back(other == axis ? size * static_cast<double>(stride) : size);
  }
  Value* rows = reshapeTo(b, x, {outer, b.ints({1, -1})});
  return reshapeTo(b, b.add(Op::Pad, {rows, b.ints({0, 0, 0, 0, stride - 1, 0})}), sizes);
}

// Any ConvTranspose is a Conv of the spread-out input with the mirrored kernel.
Value* transposedAsPlain(Builder& b, Value* x, Value* w, Value* bias, Slides slides,
                         int64_t groups) {
  for (int i = 0; i < std::ssize(slides); ++i) {
    Slide& slide = slides[i];
    x = spreadOut(b, x, i + 1, slide.stride);
    w = b.flip(w, i + 2);
    slide.before = b.intScalar(slide.reach() - 1 - slide.before->constant()->intAt(0));
    slide.after = b.intScalar(slide.reach() - slide.stride - slide.after->constant()->intAt(0));
    slide.stride = 1;
  }
  w = b.splitAxis(w, 0, groups, w->shape()[0].value() / groups);
  return convolve(b, x, b.mergeAxes(b.moveAxis(w, 2, 1), 0), bias, slides, groups);
}

}  // namespace

Values expandConvolution(Builder& b, const Node& node) {
  if (!node.is(Op::Conv) && !node.is(Op::ConvTranspose)) return {};
  Value* w = node.operand(1);
  const Ints sizes = w->shape().constant().value_or(Ints());
  const int64_t groups = op::Sliding(node).groups();
  if (sizes.size() < 3 || sizes.size() > 5 || groups < 1 || sizes[0] < groups ||
      sizes[0] % groups != 0)
    return {};
  std::optional<Slides> slides = slidesOf(b, node, Ints(sizes.begin() + 2, sizes.end()));
  if (!slides) return {};
  Value* x = toChannelsLast(b, node.operand(0));
  Value* bias = op::Sliding(node).bias();
  if (node.is(Op::Conv)) return {toChannelsFirst(b, convolve(b, x, w, bias, *slides, groups))};

  // From here on, `before` and `after` are what is cut off the full result.
  for (int axis = 2; Slide& slide : *slides) {
    const std::optional<Window> window = op::Sliding(node).window(axis++);
    if (!window) return {};
    slide.before = b.intScalar(window->reach - 1 - window->before);
    slide.after = b.intScalar(window->reach - 1 - window->after);
  }
  const bool isPlain = groups == 1 && slides->size() < 3 &&
                       std::ranges::all_of(*slides, [](const Slide& s) { return s.dilation == 1; });
  return {toChannelsFirst(b, isPlain ? transposedBuiltin(b, x, w, bias, *slides)
                                     : transposedAsPlain(b, x, w, bias, *slides, groups))};
}

}  // namespace cellfuse::lowering
