#include <algorithm>
#include <limits>

#include "ir/indexing.h"
#include "ops/query.h"
#include "targets/lower/expansions.h"
#include "targets/lower/window.h"

namespace cellfuse::lowering {
namespace {

// ceil_mode is more padding at the end, short of a window that would start in it.
Slides roundedUp(Builder& b, const Value* x, Slides slides) {
  for (int i = 0; i < std::ssize(slides); ++i) {
    Slide& slide = slides[i];
    const std::optional<int64_t> after = constantInt(slide.after);
    if (!after || slide.isSame) continue;
    const int64_t most = std::min(*after + slide.stride, slide.reach()) - 1;
    const Dim room = x->shape()[i + 1] + scalarContents(slide.before) + most - slide.reach();
    const int64_t unused = room.isConstant() ? room.value() % slide.stride : 0;
    slide.after = b.intScalar(std::max(*after, most - unused));
  }
  return slides;
}

bool hasBuiltin(const Slides& slides) {
  return slides.size() < 3 &&
         std::ranges::all_of(slides, [](const Slide& slide) { return slide.dilation == 1; });
}

// The maximum or the mean of each window, without padding. Both can be taken axis by axis.
Term pool(Op op, Term x, const Slides& slides) {
  Builder& b = x.builder();
  if (hasBuiltin(slides)) return {b, slideOver(b, op, {x}, slides, false, x->shape()[-1])};
  for (int i = 0; i < std::ssize(slides); ++i) {
    const Slide& slide = slides[i];
    const auto tap = [&, whole = x](int64_t index) {
      const int64_t fromEnd = (slide.kernel - 1 - index) * slide.dilation;
      return Term(b, b.add(Op::Slice, {whole, b.ints({index * slide.dilation}),
                                       b.ints({fromEnd == 0 ? kFarIndex : -fromEnd}),
                                       b.ints({i + 1}), b.ints({slide.stride})}));
    };
    x = tap(0);
    for (int64_t index = 1; index < slide.kernel; ++index)
      x = x.apply(op == Op::MaxPool ? Op::Max : Op::Add, tap(index));
    if (op == Op::AveragePool) x = x / static_cast<double>(slide.kernel);
  }
  return x;
}

// The mean of the elements of x and of the padding of `counted`; the rest of the padding is left
// out.
Term average(const Term& x, const Slides& slides, const Slides& counted) {
  Builder& b = x.builder();
  Term y = pool(Op::AveragePool, {b, padded(b, x, slides, 0)}, slides);
  for (int i = 0; i < std::ssize(slides); ++i) {
    const Slide& slide = slides[i];
    if (slide.before == counted[i].before && slide.after == counted[i].after) continue;
    const auto kernel = static_cast<double>(slide.kernel);
    const Term starts =
        positions(sizeOf(b, y, i + 1)) * static_cast<double>(slide.stride) - Term(b, slide.before);
    const auto tapsBelow = [&](const Term& limit) {
      const Term taps = (limit - starts).cast(DType::F32) / static_cast<double>(slide.dilation);
      return atMost(atLeast(taps.apply(Op::Ceil), 0), kernel);
    };
    const Term count = tapsBelow(sizeOf(b, x, i + 1) + Term(b, counted[i].after)) -
                       tapsBelow(-Term(b, counted[i].before));
    y = y * along(kernel / atLeast(count, 1), i + 1, y->rank());
  }
  return y;
}

Term powerSum(const Term& x, const Slides& slides, double p) {
  double count = 1;
  for (const Slide& slide : slides) count *= static_cast<double>(slide.kernel);
  const Term powers = p == 2 ? x * x : x.apply(Op::Abs).apply(Op::Pow, x.number(p));
  const Term sum = average(powers, slides, slides) * count;
  return p == 2 ? sum.apply(Op::Sqrt) : sum.apply(Op::Pow, x.number(1 / p));
}

Value* pooled(const Term& x, const Node& node, Slides given) {
  Builder& b = x.builder();
  const op::Sliding sliding(node);
  const bool roundsUp = sliding.roundsUp() && !sliding.padsSame();
  const Slides slides = roundsUp ? roundedUp(b, x, given) : given;
  if (node.is(Op::LpPool)) return powerSum(x, slides, static_cast<double>(op::Norm(node).order()));

  const bool countsPadding = sliding.countsPadding() && !isUnpadded(given);
  if (hasBuiltin(slides) && !countsPadding && !isUnpadded(slides) && matchesSame(x, slides))
    return slideOver(b, node.op(), {x}, slides, true, x->shape()[-1]);
  if (node.is(Op::MaxPool))
    return pool(Op::MaxPool, {b, padded(b, x, slides, std::numeric_limits<float>::lowest())},
                slides);
  if (!countsPadding)
    for (Slide& slide : given) slide.before = slide.after = b.intScalar(0);
  return average(x, slides, given);
}

}  // namespace

Values expandPool(Builder& b, const Node& node) {
  // A window that is taken apart costs two operators for each position along an axis.
  constexpr int64_t kLongestWithoutBuiltin = 1024;
  if (!node.is(Op::MaxPool) && !node.is(Op::AveragePool) && !node.is(Op::LpPool)) return {};
  const DType dtype = node.operand(0)->dtype();
  const Ints kernel = op::Sliding(node).kernelShape();
  const std::optional<Slides> slides = slidesOf(b, node, kernel);
  if (!slides || (dtype != DType::F32 && dtype != DType::I8 && dtype != DType::U8)) return {};
  if (!hasBuiltin(*slides) && std::ranges::max(kernel) > kLongestWithoutBuiltin) return {};
  const Term x = Term(b, toChannelsLast(b, node.operand(0))).cast(DType::F32);
  return {toChannelsFirst(b, b.cast(pooled(x, node, *slides), dtype))};
}

}  // namespace cellfuse::lowering
