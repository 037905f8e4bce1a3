#include "targets/lower/window.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse::lowering {

std::optional<Slides> slidesOf(Builder& b, const Node& node, const Ints& kernel) {
  const op::Sliding sliding(node);
  if (kernel.empty() || sliding.x()->rank() != std::ssize(kernel) + 2) return std::nullopt;
  Slides slides;
  for (int axis = 2; axis < sliding.x()->rank(); ++axis) {
    const auto [before, after] = sliding.statedPadding(axis);
    Slide& slide =
        slides.emplace_back(Slide{kernel[axis - 2], sliding.stride(axis), sliding.dilation(axis),
                                  b.intScalar(before), b.intScalar(after)});
    const auto [least, most] = std::minmax({slide.kernel, slide.stride, slide.dilation});
    if (least < 1 || most >= kFarIndex) return std::nullopt;
    if (!sliding.padsSame() || node.is(Op::ConvTranspose)) continue;
    Term total(b, b.intScalar(slide.reach() - 1));
    if (slide.stride > 1) {
      const Term size = sizeOf(b, sliding.x(), axis);
      const Term stride(b, b.intScalar(slide.stride));
      total = atLeast(total - (size + (stride - 1)).apply(Op::Mod, stride), 0);
    }
    slide.before = total / 2;
    slide.after = total - slide.before;
    slide.isSame = sliding.autoPad() == op::AutoPad::SameUpper;
    if (!slide.isSame) std::swap(slide.before, slide.after);
  }
  return slides;
}

bool isUnpadded(const Slides& slides) {
  return std::ranges::all_of(slides, [](const Slide& slide) {
    return constantInt(slide.before) == 0 && constantInt(slide.after) == 0;
  });
}

bool matchesSame(const Value* x, const Slides& slides) {
  for (int i = 0; i < std::ssize(slides); ++i) {
    const Slide& slide = slides[i];
    if (slide.isSame) continue;
    const std::optional<int64_t> before = constantInt(slide.before);
    const std::optional<int64_t> after = constantInt(slide.after);
    const Dim given = x->shape()[i + 1];
    // With a stride of 1 or a window of 1, what holds for one size holds for all.
    if (!before || !after || (!given.isConstant() && slide.stride > 1 && slide.reach() > 1))
      return false;
    const int64_t size = given.isConstant() ? given.value() : slide.stride;
    const int64_t count = (size + slide.stride - 1) / slide.stride;
    const int64_t total = std::max<int64_t>((count - 1) * slide.stride + slide.reach() - size, 0);
    const int64_t room = size + *before + *after - slide.reach();
    if (*before != total / 2 || room < 0 || room / slide.stride + 1 != count) return false;
  }
  return true;
}

Value* padded(Builder& b, Value* x, const Slides& slides, double filler) {
  if (isUnpadded(slides)) return x;
  Values pads;
  for (const auto side : {&Slide::before, &Slide::after}) {
    pads.push_back(b.intScalar(0));
    for (const Slide& slide : slides) pads.push_back(slide.*side);
    pads.push_back(b.intScalar(0));
  }
  return b.add(Op::Pad,
               {x, b.shapeFrom(pads), filler == 0 ? nullptr : b.scalar(x->dtype(), filler)});
}

Value* slideOver(Builder& b, Op op, Values operands, Slides slides, bool same, const Dim& channels,
                 Attributes attrs) {
  const bool isLine = slides.size() == 1;
  if (isLine) {
    operands[0] = b.unsqueeze(operands[0], {1});
    slides.insert(slides.begin(), Slide{});
  }
  const Shape& shape = operands[0]->shape();
  Dims sizes{shape[0]};
  Ints kernel, strides, dilations;
  for (const Slide& slide : slides) {
    sizes.push_back(floorDiv(shape[std::ssize(sizes)] - (same ? 1 : slide.reach()), slide.stride) +
                    1);
    kernel.push_back(slide.kernel);
    strides.push_back(slide.stride);
    dilations.push_back(slide.dilation);
  }
  sizes.push_back(channels);
  attrs.set("auto_pad", std::string(same ? "SAME_UPPER" : "VALID"));
  attrs.set("kernel_shape", kernel);
  attrs.set("strides", strides);
  attrs.set("dilations", dilations);
  Value* y = channelsLast(b, op, operands, sizes, std::move(attrs));
  return isLine ? b.squeeze(y, {1}) : y;
}

Value* channelsLast(Builder& b, Op op, const Values& operands, const Dims& sizes,
                    Attributes attrs) {
  Ints encoded;
  for (const Dim& size : sizes) {
    const bool isKept = size.sameAs(operands[0]->shape()[std::ssize(encoded)]);
    encoded.push_back(size.isConstant() && size.value() >= 0 ? size.value() : isKept ? -1 : -2);
  }
  attrs.set("op", std::string(nameOf(op)));
  attrs.set("sizes", encoded);
  return b.add(Op::ChannelsLast, operands, std::move(attrs));
}

}  // namespace cellfuse::lowering
