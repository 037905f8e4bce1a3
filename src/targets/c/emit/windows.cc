// Convolutions, pools and the other operators on images, whose channels come last.

#include <cmath>

#include "ops/views.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// x [N, places..., C] as [N, places..., taps..., C], padded with `filler` if the node says SAME.
Array windowsOf(Emitter& e, Array x, const Node& node, double filler) {
  const op::Sliding given(node);
  const Ints kernel = given.kernelShape();
  const int rank = x.rank();
  Dims before(rank, 0), after(rank, 0), counts = x.sizes();
  for (int axis = 1; axis < rank - 1; ++axis) {
    const int64_t stride = given.stride(axis + 1);
    const int64_t reach = (kernel.at(axis - 1) - 1) * given.dilation(axis + 1) + 1;
    const Dim& size = x.sizes()[axis];
    counts[axis] = e.checkedSize(floorDiv(size - (given.padsSame() ? 1 : reach), stride) + 1);
    if (!given.padsSame()) continue;
    const Dim total = e.checkedSize(maxOf(floorDiv(size - 1, stride) * stride + reach - size, 0));
    before[axis] = floorDiv(total, 2);
    after[axis] = total - before[axis];
  }
  counts = e.withShortProduct(counts);
  const bool overlaps = checkedElementCount(kernel) != 1;
  x = e.pad(x, before, after, scalarOf(x.dtype(), filler));
  if (overlaps) x = e.trivial(x);
  for (int axis = 1; axis < rank - 1; ++axis) {
    x = x.unfolded(axis, {counts[axis], kernel[axis - 1]},
                   {given.stride(axis + 1), given.dilation(axis + 1)});
    x = x.withAxisMoved(axis + 1, x.rank() - 2);
  }
  return x;
}

// Combines the taps of each window.
Array overTaps(Emitter& e, Op op, const Array& windows, int tapAxes) {
  const int last = windows.rank() - 1;
  return e.reduce(op, windows.withAxisMoved(last, last - tapAxes), tapAxes);
}

Array convolution(Emitter& e, const Node& node) {
  const op::Sliding given(node);
  const int tapAxes = given.x()->rank() - 2;
  const int64_t groups = given.groups();
  // [taps..., C / groups, O]
  Array weights = e.trivial(e(given.weights()));
  if (tapAxes == 2) weights = weights.withAxisMoved(0, 3);
  const Dim channels = weights.sizes()[tapAxes];
  const Dim filters = weights.sizes().back();
  const Dim each = floorDiv(filters, groups);
  Array x = e(given.x());
  e.requireEqual(x.sizes().back(), channels * groups);
  x = x.sliced(x.rank() - 1, 0, channels * groups);
  Array windows = windowsOf(e, x, node, 0);
  const int last = windows.rank() - 1;
  std::optional<Array> bias;
  if (given.bias()) bias = e.reshape(e(given.bias()), {filters});
  if (groups == 1) return contract(e, windows, weights, 0, bias);

  Array sums;
  if (channels.is(1) && each.is(1)) {
    sums = overTaps(e, Op::Add, e.apply(Op::Mul, {windows, weights.picked(tapAxes, 0)}), tapAxes);
  } else {
    windows = windows.unfolded(last, {groups, channels}, {channels, 1}).withAxisMoved(last, 0);
    weights =
        weights.unfolded(tapAxes + 1, {groups, each}, {each, 1}).withAxisMoved(tapAxes + 1, 0);
    sums = contract(e, windows, weights, 1).withAxisMoved(0, tapAxes + 1);
    Dims sizes(sums.sizes().begin(), sums.sizes().end() - 1);
    sizes.back() = filters;
    sums = e.reshape(sums, sizes);
  }
  return bias ? e.apply(Op::Add, {sums, *bias}) : sums;
}

// Each position of x makes a whole window, and the windows are added where they overlap.
Array transposedConvolution(Emitter& e, const Node& node) {
  const op::Sliding given(node);
  const Array weights = e(given.weights());
  const Dims& kernel = weights.sizes();  // [O, H, W, C]
  Array x = e(given.x());
  e.requireEqual(x.sizes()[3], kernel[3]);
  x = x.sliced(3, 0, kernel[3]);
  const Dims matrixSizes{kernel[3], kernel[1] * kernel[2] * kernel[0]};
  const Array reordered = weights.permuted({3, 1, 2, 0});
  const std::optional<Tensor> constant = e.constantOf(reordered);
  const Array matrix = e.reshape(constant ? e.table(*constant) : reordered, matrixSizes);
  const Dims& from = x.sizes();
  const Array windows = e.reshape(e.stored(contract(e, x, matrix, 0)),
                                  {from[0], from[1], from[2], kernel[1], kernel[2], kernel[0]});
  Dims sizes{from[0], 0, 0, kernel[0]};
  for (const int axis : {1, 2})
    sizes[axis] = e.checkedSize((from[axis] - 1) * given.stride(axis + 1) + kernel[axis]);
  Array result = e.allocate(x.dtype(), sizes);
  e.store(result, given.bias() ? e(given.bias()) : scalarOf(x.dtype(), 0));
  const Array places = result.unfolded(2, {from[2], kernel[2]}, {given.stride(3), 1})
                           .unfolded(1, {from[1], kernel[1]}, {given.stride(2), 1})
                           .withAxisMoved(2, 3);
  e.store(places, e.apply(Op::Add, {places, windows}));
  for (int axis = 1; axis <= 2 && given.padsSame(); ++axis) {
    const int64_t stride = given.stride(axis + 1);
    result = result.sliced(axis, floorDiv(kernel[axis] - stride, 2), from[axis] * stride);
  }
  return result;
}

Array averages(Emitter& e, const Node& node) {
  const Array x = e(node.operand(0));
  const op::Sliding given(node);
  const Array sums = overTaps(e, Op::Add, windowsOf(e, x, node, 0), 2);
  const Ints kernel = given.kernelShape();
  Array counts = scalarOf(x.dtype(), static_cast<double>(kernel[0] * kernel[1]));
  if (given.padsSame()) {
    const Array ones = e.broadcast(scalarOf(x.dtype(), 1), {1, x.sizes()[1], x.sizes()[2], 1});
    counts = overTaps(e, Op::Add, windowsOf(e, ones, node, 0), 2);
  }
  return e.apply(Op::Div, {sums, counts});
}

Array movedBlocks(Emitter& e, const Node& node, bool toSpace) {
  const Array x = e(node.operand(0));
  const int64_t block = op::Blocks(node).size();
  const Dims& from = x.sizes();
  const Dims to =
      toSpace ? Dims{from[0], from[1] * block, from[2] * block, floorDiv(from[3], block * block)}
              : Dims{from[0], floorDiv(from[1], block), floorDiv(from[2], block),
                     from[3] * block * block};
  const Dims apart = toSpace ? Dims{from[0], from[1], from[2], block, block, to[3]}
                             : Dims{from[0], to[1], block, to[2], block, from[3]};
  return e.reshape(e.reshape(x, apart).withAxisMoved(2, 3), to);
}

Array localResponse(Emitter& e, const Node& node) {
  const op::LRN given(node);
  const Array x = e.trivial(e(node.operand(0)));
  const auto number = [&](double value) { return scalarOf(x.dtype(), value); };
  const Dims reach{0, 0, 0, given.size() / 2};
  const Array squares = e.pad(e.apply(Op::Mul, {x, x}), reach, reach, number(0));
  const Array sums =
      e.reduce(Op::Add, squares.unfolded(3, {x.sizes()[3], given.size()}, {1, 1}), 1);
  const Array scaled =
      e.apply(Op::Mul, {sums, number(given.alpha() / static_cast<double>(given.size()))});
  const Array base = e.apply(Op::Add, {scaled, number(given.bias())});
  return e.apply(Op::Div, {x, e.apply(Op::Pow, {base, number(given.beta())})});
}

}  // namespace

Arrays emitWindows(Emitter& e, const Node& node) {
  if (!node.is(Op::ChannelsLast)) return {};
  switch (const Op operation = op::ChannelsLast(node).operation()) {
    case Op::Conv:
      return {convolution(e, node)};
    case Op::ConvTranspose:
      return {transposedConvolution(e, node)};
    case Op::MaxPool:
      return {overTaps(e, Op::Max, windowsOf(e, e(node.operand(0)), node, -HUGE_VAL), 2)};
    case Op::AveragePool:
      return {averages(e, node)};
    case Op::DepthToSpace:
    case Op::SpaceToDepth:
      return {movedBlocks(e, node, operation == Op::DepthToSpace)};
    case Op::LRN:
      return {localResponse(e, node)};
    default:
      return {};
  }
}

}  // namespace cellfuse::c_writer
