#include <algorithm>

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "passes/rules.h"
#include "targets/lower/expansions.h"
#include "targets/tflite/kernels.h"
#include "targets/tflite/lower.h"

// A kernel takes only so many axes. Neighbours that an operator treats alike can be one axis to it.

namespace cellfuse::tflite_writer {
namespace {

using lowering::reshapeTo;

// x with one axis for each run of its axes. `ends` has the axis behind each run.
Value* mergedRuns(Builder& b, Value* x, const Ints& ends) {
  Values sizes;
  int64_t axis = 0;
  for (const int64_t end : ends) {
    Term size(b, b.intScalar(1));
    for (; axis < end; ++axis) size = size * b.sizeOf(x, axis);
    sizes.push_back(size);
  }
  return reshapeTo(b, x, sizes);
}

// Applies `work` along axis 1 of [before, axis, behind].
Value* alongOneAxis(Builder& b, const Values& operands, int axis,
                    const std::function<Value*(const Values&)>& work) {
  Value* x = operands.front();
  Values merged;
  for (Value* operand : operands)
    merged.push_back(mergedRuns(b, operand, {axis, axis + 1, x->rank()}));
  Value* y = work(merged);
  Values sizes;
  for (int other = 0; other < x->rank(); ++other)
    sizes.push_back(other == axis ? b.sizeOf(y, 1) : b.sizeOf(x, other));
  return reshapeTo(b, y, sizes);
}

Value* slicedByAxes(Builder& b, const Node& node) {
  const op::Slice slice(node);
  const Ints axes = slice.axes().value_or(Ints());
  const Ints steps = slice.steps().value_or(Ints());
  if (axes.empty() || steps.size() != axes.size()) return nullptr;
  Value* x = slice.x();
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const auto own = [&](Value* bounds) {
      return b.cast(b.slice(bounds, 0, i, i + 1), DType::I64);
    };
    x = alongOneAxis(b, {x}, static_cast<int>(axes[i]), [&](const Values& merged) {
      return b.add(Op::Slice, {merged[0], own(slice.starts()), own(slice.ends()), b.ints({1}),
                               b.ints({steps[i]})});
    });
  }
  return x;
}

Value* paddedByAxes(Builder& b, const Node& node) {
  const op::Pad pad(node);
  Value* x = pad.x();
  for (int axis = 0; axis < x->rank(); ++axis) {
    const std::optional<op::Padding> padding = pad.paddingOf(axis);
    if (!padding) return nullptr;
    if (padding->before == 0 && padding->after == 0) continue;
    Value* pads = b.ints({0, padding->before, 0, 0, padding->after, 0});
    x = alongOneAxis(b, {x}, axis, [&](const Values& merged) {
      return b.add(Op::Pad, {merged[0], pads, pad.value()}, node.attrs());
    });
  }
  return x;
}

// Each round brings the next run of axes that stay together to its place, in at most four axes.
Value* transposedByRuns(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Ints wanted = permutationOf(node);
  if (wanted.empty()) return nullptr;
  Values sizes;
  for (const int64_t axis : wanted) sizes.push_back(b.sizeOf(x, axis));
  Value* const source = x;
  Ints order = countingFrom(0, x->rank());
  for (Ints* axes : {&order, &wanted})
    std::erase_if(*axes, [&](int64_t axis) { return source->shape()[axis].is(1); });
  while (order != wanted) {
    const auto [place, next] = std::ranges::mismatch(order, wanted);
    const auto first = std::ranges::find(order, *next);
    const auto end = std::mismatch(first, order.end(), next, wanted.end()).first;
    Values runs;
    auto axis = order.begin();
    for (const auto bound : {place, first, end, order.end()}) {
      Term size(b, b.intScalar(1));
      for (; axis != bound; ++axis) size = size * b.sizeOf(source, *axis);
      runs.push_back(size);
    }
    x = b.transpose(reshapeTo(b, x, runs), {0, 2, 1, 3});
    std::rotate(place, first, end);
  }
  return reshapeTo(b, x, sizes);
}

// Axes merge where the same operands broadcast along them.
Value* elementwiseByRuns(Builder& b, const Node& node, int mostAxes) {
  const Shape& shape = node.result()->shape();
  const int rank = shape.rank();
  Ints ends;
  std::vector<bool> last;
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis].is(1)) continue;
    std::vector<bool> broadcasts;
    for (const Value* operand : node.operands()) {
      if (!operand) continue;
      if (operand->rank() < 0) return nullptr;
      const Dim own = operand->rank() < rank - axis ? 1 : operand->shape()[axis - rank];
      if (!own.is(1) && !own.sameAs(shape[axis])) return nullptr;
      broadcasts.push_back(own.is(1));
    }
    if (!last.empty() && broadcasts != last) ends.push_back(axis);
    last = broadcasts;
  }
  ends.push_back(rank);
  if (std::ssize(ends) > mostAxes) return nullptr;
  Values operands;
  Values sizes(rank, b.intScalar(1));
  for (Value* operand : node.operands()) {
    operands.push_back(operand);
    if (!operand || operand->rank() == 0) continue;
    Value* x = b.unsqueeze(operand, countingFrom(0, rank - operand->rank()));
    operands.back() = mergedRuns(b, x, ends);
    for (int axis = 0; axis < rank; ++axis)
      if (!x->shape()[axis].is(1)) sizes[axis] = b.sizeOf(x, axis);
  }
  return reshapeTo(b, b.add(node.op(), operands, node.attrs()), sizes);
}

// Operands that have all of the result's sizes merge into one axis.
Value* elementwiseOnExpanded(Builder& b, const Node& node) {
  const std::optional<Ints> sizes = node.result()->shape().constant();
  if (!sizes) return nullptr;
  Values operands = node.operands();
  for (Value*& operand : operands)
    if (operand && operand->rank() > 0)
      operand = b.reshape(b.add(Op::Expand, {operand, b.ints(*sizes)}), {-1});
  return b.reshape(b.add(node.op(), operands, node.attrs()), *sizes);
}

Value* elementwiseForMicro(Builder& b, const Node& node) {
  using enum tflite::BuiltinOperator;
  constexpr std::pair<Op, Builtin> kWide[] = {
      {Op::Add, ADD},     {Op::Clip, MAXIMUM}, {Op::Div, DIV}, {Op::Max, MAXIMUM},
      {Op::Min, MINIMUM}, {Op::Mul, MUL},      {Op::Sub, SUB}, {Op::Where, SELECT_V2}};
  const auto* wide = std::ranges::find(kWide, node.op(), &std::pair<Op, Builtin>::first);
  // The emitter compares with zero for a cast to bool, and for the Relu of integers.
  const DType dtype = node.result()->dtype();
  const bool isUnary = node.operandCount() == 1 && isFloat(dtype);
  const int mostAxes = isUnary
                           ? mostAxesOf(kernelOf(ABS), dtype, Runtime::Micro)
                           : mostBroadcastAxesOf(wide == std::end(kWide) ? EQUAL : wide->second);
  if (node.result()->rank() <= mostAxes) return nullptr;
  Value* merged = elementwiseByRuns(b, node, mostAxes);
  return merged ? merged : elementwiseOnExpanded(b, node);
}

// One run of neighbouring axes at a time.
Value* reducedByRuns(Builder& b, const Node& node, const Ints& axes) {
  Value* const x = node.operand(0);
  Ints ends;
  Values sizes;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const bool isReduced = contains(axes, axis);
    if (axis + 1 == x->rank() || isReduced != contains(axes, axis + 1)) ends.push_back(axis + 1);
    if (!isReduced || op::Reduce(node).keepsAxes())
      sizes.push_back(isReduced ? b.intScalar(1) : b.sizeOf(x, axis));
  }
  Value* y = mergedRuns(b, x, ends);
  for (int run = contains(axes, 0) ? 0 : 1; run < std::ssize(ends); run += 2)
    y = alongOneAxis(b, {y}, run, [&](const Values& merged) {
      return b.add(node.op(), {merged[0], b.ints({1})}, {{"keepdims", 1}});
    });
  return sizes.empty() ? b.reshape(y, {}) : reshapeTo(b, y, sizes);
}

Value* reductionWithFewerAxes(Builder& b, const Node& node, Builtin code, Runtime runtime) {
  const Value* x = node.operand(0);
  const Ints axes = op::Reduce(node).axes().value_or(Ints());
  const bool sumsTooMany = runtime == Runtime::Micro && code != Builtin::REDUCE_MAX &&
                           std::ssize(axes) > kMostSummedOnMicro;
  const bool fits = x->rank() <= mostAxesOf(kernelOf(code), x->dtype(), runtime) && !sumsTooMany;
  return fits || axes.empty() ? nullptr : reducedByRuns(b, node, axes);
}

// For ArgMax, ArgMin, CumSum and cf.Flip.
Value* workedAlongOneAxis(Builder& b, const Node& node) {
  const bool isSum = node.is(Op::CumSum);
  const Ints summed = isSum ? op::Cumulative(node).axes().value_or(Ints()) : Ints();
  const int axis = static_cast<int>(isSum ? entryOf(summed, 0, -1) : axisOf(node).value_or(-1));
  if (axis < 0) return nullptr;
  Attributes attrs = node.attrs();
  if (!isSum) attrs.set("axis", 1);
  attrs.erase("keepdims");
  Value* y = alongOneAxis(b, {node.operand(0)}, axis, [&](const Values& merged) {
    return b.add(node.op(), isSum ? Values{merged[0], b.intScalar(1)} : merged, attrs);
  });
  return y->rank() > node.result()->rank() ? b.squeeze(y, {axis}) : y;
}

// For Softmax and LogSoftmax, which work along the last axis.
Value* workedOnRows(Builder& b, const Node& node) {
  Value* x = node.operand(0);
  Value* rows = mergedRuns(b, x, {x->rank() - 1, x->rank()});
  return reshapeTo(b, b.add(node.op(), {rows}, {{"axis", 1}}), {b.shapeOf(x)});
}

Value* productOfMergedBatches(Builder& b, const Node& node) {
  const std::optional<Ints> sizes = node.result()->shape().constant();
  if (!sizes) return nullptr;
  const int rank = node.result()->rank();
  Ints batch(sizes->begin(), sizes->end() - 2);
  batch.resize(rank, 1);
  Values operands = node.operands();
  for (Value*& operand : operands)
    operand =
        mergedRuns(b, b.add(Op::Expand, {operand, b.ints(batch)}), {rank - 2, rank - 1, rank});
  return b.reshape(b.add(Op::MatMul, operands), *sizes);
}

Value* expandedByAxes(Builder& b, const Node& node) {
  const std::optional<Ints> sizes = node.result()->shape().constant();
  Value* x = node.operand(0);
  if (!sizes || !x->shape().constant()) return nullptr;
  x = b.unsqueeze(x, countingFrom(0, std::ssize(*sizes) - x->rank()));
  for (int axis = 0; axis < x->rank(); ++axis)
    if (!x->shape()[axis].is((*sizes)[axis]))
      x = alongOneAxis(b, {x}, axis, [&](const Values& merged) {
        return b.add(Op::Expand, {merged[0], b.ints({1, (*sizes)[axis], 1})});
      });
  return x;
}

Value* filledFlat(Builder& b, const Node& node) {
  const Dim count = node.result()->shape().elementCount();
  if (!count.isConstant()) return nullptr;
  return reshapeTo(b, b.add(node.op(), {b.ints({count.value()})}, node.attrs()), {node.operand(0)});
}

Value* withFewerAxes(Builder& b, const Node& node, Runtime runtime) {
  using enum tflite::BuiltinOperator;
  const bool isForMicro = runtime == Runtime::Micro;
  const int rank = std::max(node.operand(0)->rank(), node.result()->rank());
  const auto mostAxes = [&](Builtin code) {
    return mostAxesOf(kernelOf(code), node.result()->dtype(), runtime);
  };
  const auto exceeds = [&](Builtin code) { return rank > mostAxes(code); };
  const auto elementwise = [&](Builtin code) {
    return exceeds(code) ? elementwiseByRuns(b, node, mostAxes(code)) : nullptr;
  };
  if (isForMicro && isElementwise(node.op()) && !isReshape(node.op()))
    return elementwiseForMicro(b, node);
  // clang-format off
  switch (node.op()) {
    case Op::Slice: return exceeds(STRIDED_SLICE) ? slicedByAxes(b, node) : nullptr;
    case Op::Pad: return exceeds(PAD) ? paddedByAxes(b, node) : nullptr;
    case Op::Transpose: return exceeds(TRANSPOSE) ? transposedByRuns(b, node) : nullptr;
    case Op::Expand: return exceeds(BROADCAST_TO) ? expandedByAxes(b, node) : nullptr;
    case Op::ConstantOfShape: return exceeds(FILL) ? filledFlat(b, node) : nullptr;
    case Op::Concat:
      if (!exceeds(CONCATENATION) || !axisOf(node)) return nullptr;
      return alongOneAxis(b, node.operands(), axisOf(node).value_or(0),
                          [&](const Values& merged) { return b.concat(merged, 1); });
    case Op::Flip:
      return exceeds(isForMicro ? STRIDED_SLICE : REVERSE_V2) ? workedAlongOneAxis(b, node) : nullptr;
    case Op::ArgMax: case Op::ArgMin: case Op::CumSum:
      return exceeds(CUMSUM) ? workedAlongOneAxis(b, node) : nullptr;
    case Op::LogSoftmax: case Op::Softmax:
      return exceeds(SOFTMAX) ? workedOnRows(b, node) : nullptr;
    case Op::MatMul:
      if (node.operand(1)->constant() && node.operand(1)->rank() == 2) return nullptr;
      return exceeds(BATCH_MATMUL) ? productOfMergedBatches(b, node) : nullptr;
    case Op::ReduceMax: case Op::ReduceMin: return reductionWithFewerAxes(b, node, REDUCE_MAX, runtime);
    case Op::ReduceMean: case Op::ReduceSum: return reductionWithFewerAxes(b, node, SUM, runtime);
    case Op::Add: case Op::Mul: case Op::Sub: return elementwise(ADD);
    case Op::Div: return elementwise(DIV);
    case Op::PRelu: return elementwise(PRELU);
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

void fitRanks(Graph& graph, bool isForMicro) {
  const bool changed = applyRule(graph, "fit-rank", onAny, [=](Node& root) -> Result<Patch> {
    constexpr int kRankOfAllKernels = 4;
    if (root.resultCount() != 1 || !root.operand(0) || root.operand(0)->rank() < 0 ||
        (std::max(root.operand(0)->rank(), root.result()->rank()) <= kRankOfAllKernels &&
         !isReduction(root.op())))
      return noMatch();
    Patch patch(root);
    Value* result = withFewerAxes(patch, root, isForMicro ? Runtime::Micro : Runtime::LiteRt);
    if (!result) return noMatch();
    patch.replace(root.result(), result);
    return patch;
  });
  if (changed) applyRules(graph, passes::reshapeRules());
}

}  // namespace cellfuse::tflite_writer
