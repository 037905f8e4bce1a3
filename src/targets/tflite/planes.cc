#include <algorithm>

#include "ir/indexing.h"
#include "targets/lower/window.h"
#include "targets/tflite/lower.h"

// A convolution along three axes is one along the last two. The first joins the batch, and what
// the window sees along it joins the channels.

namespace cellfuse::tflite_writer {

Values convolutionByPlanes(Builder& b, const Node& node) {
  using namespace lowering;
  const op::Sliding sliding(node);
  Value* x = sliding.x();
  if (op::ChannelsLast(node).operation() != Op::Conv || x->rank() != 5 || sliding.groups() != 1 ||
      (sliding.padsSame() && !x->shape()[1].isConstant()))
    return {};
  const Shape& weights = sliding.weights()->shape();
  Slides slides;
  for (int axis = 2; axis < 5; ++axis)
    slides.push_back({weights[axis - 2].value(), sliding.stride(axis), sliding.dilation(axis)});
  const Slide depth = slides.front();
  const int64_t lacking =
      sliding.padsSame() ? depth.reach() - 1 - (x->shape()[1].value() - 1) % depth.stride : 0;
  if (lacking > 0)
    x = b.add(Op::Pad, {x, b.ints({0, lacking / 2, 0, 0, 0, 0, lacking - lacking / 2, 0, 0, 0})});
  Values taps;
  for (int64_t start = 0; start < depth.reach(); start += depth.dilation) {
    const int64_t fromEnd = depth.reach() - 1 - start;
    taps.push_back(
        b.add(Op::Slice, {x, b.ints({start}), b.ints({fromEnd == 0 ? kFarIndex : -fromEnd}),
                          b.ints({1}), b.ints({depth.stride})}));
  }
  Value* seen = b.concat(taps, 4);
  Value* filter = b.mergeAxes(b.transpose(sliding.weights(), {4, 1, 2, 0, 3}), 3);
  Value* y = slideOver(b, Op::Conv, {b.mergeAxes(seen, 0), filter, sliding.bias()},
                       {slides[1], slides[2]}, sliding.padsSame(), weights[4]);
  return {reshapeTo(
      b, y,
      {b.sizeOf(seen, 0), b.sizeOf(seen, 1), b.sizeOf(y, 1), b.sizeOf(y, 2), b.sizeOf(y, 3)})};
}

void splitDilatedVolumes(Graph& graph) {
  applyRule(graph, "convolve-by-planes", on<Op::ChannelsLast>, [](Node& root) -> Result<Patch> {
    const Ints dilations = op::Sliding(root).dilations();
    if (std::ranges::count(dilations, 1) == std::ssize(dilations)) return noMatch();
    return lowering::expandWith(root, {convolutionByPlanes});
  });
}

}  // namespace cellfuse::tflite_writer
