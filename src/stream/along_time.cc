#include <algorithm>

#include <cmath>
#include "ir/indexing.h"
#include "ops/views.h"
#include "stream/planner.h"

namespace cellfuse::stream {
namespace {

// An index or a bound, counted from the start.
Dim fromStart(const Dim& position, const Dim& length) {
  return provenAtMost(position, -1) ? position + length : position;
}

Dim boundIn(const Dim& bound, const Dim& length, int64_t lowest, int64_t pastLast) {
  if (provenAtMost(kFarIndex, bound)) return length + pastLast;
  if (provenAtMost(bound, -kFarIndex)) return lowest;
  return minOf(maxOf(fromStart(bound, length), lowest), length + pastLast);
}

// An open length shows which end a position counts from. At a fixed one only their share tells a
// few steps at an end from the sequence itself. It is 0 where it tells nothing.
double shareOf(int64_t steps, const Dim& length) {
  if (!length.isConstant() || steps <= 1) return 0;
  return static_cast<double>(steps) / static_cast<double>(std::max<int64_t>(length.value(), 1));
}

}  // namespace

const Signal* Planner::derived(const Signal* whole,
                               const std::function<Value*(Builder&, Value*)>& make) {
  return network_
      .whole({whole}, 1, [=](Work& work, const Values& x) { return Values{make(work.b, x[0])}; })
      .front();
}

Result<const Signal*> Planner::around(const Node& node, const Signal* x, const Dims& positions,
                                      Dim& first) {
  const Dim& length = x->place.length;
  first = positions.empty() ? Dim() : positions.front();
  Dim last = first;
  for (const Dim& position : positions) {
    first = minOf(first, position);
    last = maxOf(last, position);
  }
  const Dim behind = length - last - 1;
  if (!(last - first).isConstant() || !provenAtMost(0, first) || !provenAtMost(0, behind))
    return mixesSteps(node);
  const int64_t span = (last - first).value() + 1;
  // Exactly half of them may be an end.
  if (shareOf(span, length) > 0.5) return mixesSteps(node);
  // Fewer count from the nearer end.
  if (behind.isConstant() && provenAtMost(behind, first))
    return network_.ending(x, span, behind.value());
  if (!last.isConstant()) return mixesSteps(node);
  first = 0;
  return network_.head(x, last.value() + 1);
}

Result<const Signal*> Planner::between(const Node& node, const Signal* x, const Dim& start,
                                       const Dim& end) {
  const Dim& length = x->place.length;
  const Dim kept = end - start;
  const Dim back = length - end;
  const Dim unpadded = length - std::max<int64_t>(x->timing.extra, 0);
  const bool keepsMost =
      !kept.isConstant() || kept.sameAs(length) || shareOf(kept.value(), unpadded) >= 0.5;
  if (start.isConstant() && back.isConstant() && keepsMost)
    return network_.cut(x, start.value(), back.value());
  if (!kept.isConstant() || kept.value() < 1) return mixesSteps(node);
  Dim first;
  CF_ASSIGN(const Signal* steps, around(node, x, {start, end - 1}, first));
  return derived(steps,
                 [axis = x->place.axis, skipped = (start - first).value()](Builder& b, Value* all) {
                   return b.slice(all, axis, skipped, kFarIndex);
                 });
}

Status Planner::visitSlice(const Node& node, const Signal* x) {
  const int axis = x->place.axis;
  const Dim& length = x->place.length;
  const op::Slice slice(node);
  Ints axes = slice.axes().value_or(Ints());
  Ints strides = slice.steps().value_or(Ints());
  Dims starts = slice.starts()->contents().value_or(Dims());
  Dims ends = slice.ends()->contents().value_or(Dims());
  const size_t entry = positionIn(axes, axis);
  if (entry >= std::min({axes.size(), strides.size(), starts.size(), ends.size()}) ||
      strides[entry] == 0)
    return mixesSteps(node);
  const int64_t stride = strides[entry];
  const Signal* steps = nullptr;
  if (stride > 0) {
    CF_ASSIGN(steps, between(node, x, boundIn(starts[entry], length, 0, 0),
                             boundIn(ends[entry], length, 0, 0)));
  } else {
    CF_ASSIGN(steps, between(node, x, boundIn(ends[entry], length, -1, -1) + 1,
                             boundIn(starts[entry], length, 0, -1) + 1));
    if (steps->is(Kind::Steps)) return runsBackwards(node);
  }
  starts[entry] = stride > 0 ? 0 : -1;
  ends[entry] = stride > 0 ? kFarIndex : -kFarIndex;
  if (steps->is(Kind::Steps) && stride > 1) {
    CF_ASSIGN(steps, strided(steps, stride));
    strides[entry] = 1;
  }

  const auto isSteady = [&](const Dim& bound) { return plan_.sizes.has(bound); };
  if (!std::ranges::all_of(starts, isSteady) || !std::ranges::all_of(ends, isSteady))
    return mixesSteps(node);
  const auto rest = [=](Work& work, const Values& operands) -> Values {
    Builder& b = work.b;
    return {b.add(Op::Slice, {operands[0], work.sizes.vectorOf(b, starts),
                              work.sizes.vectorOf(b, ends), b.ints(axes), b.ints(strides)})};
  };
  if (!steps->is(Kind::Steps)) {
    steps = network_.whole({steps}, 1, rest).front();
  } else if (axes.size() > 1) {
    steps = network_.stepwise({steps}, {steps->place}, Cost::Moves, rest).front();
  }
  bind(node.result(), steps);
  return ok();
}

Status Planner::visitSplit(const Node& node, const Signal* x) {
  Dim start = 0;
  for (Value* result : node.results()) {
    const Dim end = start + result->shape()[x->place.axis];
    if (result->isUsed()) {
      CF_ASSIGN(const Signal* part, between(node, x, start, end));
      bind(result, part);
    }
    start = end;
  }
  return ok();
}

Status Planner::visitGather(const Node& node, const Signal* x) {
  CF_ASSIGN(const bool isFraming, visitFraming(node, x));
  if (isFraming) return ok();
  const Value* indices = node.operand(1);
  Dims positions = indices->contents().value_or(Dims());
  if (indices->constant()) positions = Shape::of(indices->constant()->toInts()).dims();
  for (Dim& position : positions) position = fromStart(position, x->place.length);
  Dim first;
  const Result<const Signal*> steps = around(node, x, positions, first);
  if (!steps)
    return refuse(Reason::LooksAhead, node.loc(),
                  "it picks steps out of the whole sequence, and not just at its start or end");
  Ints own;
  for (const Dim& position : positions) own.push_back((position - first).value());
  const Tensor picked =
      Tensor::fromInts(indices->dtype(), indices->shape().constant().value_or(Ints()), own);
  bind(node.result(), derived(*steps, [=, axis = x->place.axis](Builder& b, Value* all) {
         return b.add(Op::Gather, {all, b.constant(picked)}, {{"axis", axis}});
       }));
  return ok();
}

Result<const Signal*> Planner::padded(const Signal* x, op::Padding padding, op::PadMode mode,
                                      const Signal* value) {
  const int axis = x->place.axis;
  if (padding.before < 0 || padding.after < 0)
    x = network_.cut(x, std::max<int64_t>(-padding.before, 0),
                     std::max<int64_t>(-padding.after, 0));
  Edge front{std::max<int64_t>(padding.before, 0), value};
  Edge back{std::max<int64_t>(padding.after, 0), value};
  if (mode == op::PadMode::Wrap || mode == op::PadMode::Other) return mixesSteps(*network_.node);
  const bool mirrors = mode == op::PadMode::Reflect;
  const auto mirrored = [=](int64_t skipped) {
    return [=](Builder& b, Value* steps) {
      return b.flip(b.slice(steps, axis, skipped, kFarIndex), axis);
    };
  };
  if (mode != op::PadMode::Constant && front.count > 0) {
    CF_ASSIGN(front.steps, network_.head(x, mirrors ? front.count + 1 : 1));
    if (mirrors) front = {front.count, derived(front.steps, mirrored(1)), false};
  }
  if (mode != op::PadMode::Constant && back.count > 0)
    back = mirrors
               ? Edge{back.count, derived(network_.ending(x, back.count, 1), mirrored(0)), false}
               : Edge{back.count, network_.ending(x, 1)};
  return network_.joined(front, x, back);
}

Status Planner::visitPad(const Node& node, const Signal* x) {
  const op::Pad pad(node);
  const std::optional<op::Padding> padding = pad.paddingOf(x->place.axis);
  if (!padding) return mixesSteps(node);
  CF_ASSIGN(Signals operands, withOtherOperands(node, x));
  const bool padsZeros =
      !pad.value() || (isZeros(pad.value()) && !std::signbit(splatOf(pad.value()).value_or(0)));
  CF_ASSIGN(const Signal* steps,
            padded(x, *padding, pad.mode(), padsZeros ? nullptr : operands[2]));

  Ints pads = constantInts(pad.pads()).value_or(Ints());
  const size_t entry = positionIn(pad.axes().value_or(Ints()), x->place.axis);
  pads.at(entry) = pads.at(entry + pads.size() / 2) = 0;
  if (pads != Ints(pads.size())) {
    operands[0] = steps;
    operands[1] = constant(Tensor::ofInts(pads));
    const auto others = [&node](Work& work, const Values& values) {
      return Values{work.b.add(Op::Pad, values, node.attrs())};
    };
    steps = network_.stepwise(operands, {steps->place}, Cost::Moves, others).front();
  }
  bind(node.result(), steps);
  return ok();
}

Status Planner::visitConcat(const Node& node, const Signals& operands, int lead) {
  const int axis = operands[lead]->place.axis;
  const auto edgeOf = [&](int first, int end) -> Result<Edge> {
    Dim count = 0;
    bool isZero = true;
    for (int i = first; i < end; ++i) {
      if (i < lead || !operands[i]->is(Kind::Summary)) CF_TRY(requireWhole(node, i, operands[i]));
      count = count + node.operand(i)->shape()[axis];
      isZero &= isZeros(node.operand(i));
    }
    if (!count.isConstant()) return mixesSteps(node);
    if (isZero) return Edge{count.value()};
    const auto join = [=](Work& work, const Values& parts) {
      return Values{work.b.concat(parts, axis)};
    };
    const Signals parts(operands.begin() + first, operands.begin() + end);
    return Edge{count.value(), network_.whole(parts, 1, join).front(), false};
  };
  CF_ASSIGN(const Edge front, edgeOf(0, lead));
  CF_ASSIGN(const Edge back, edgeOf(lead + 1, node.operandCount()));
  bind(node.result(), network_.joined(front, operands[lead], back));
  return ok();
}

Status Planner::visitAlongTime(const Node& node, const Signals& operands, int lead) {
  using enum Op;
  const Signal* x = operands[lead];
  if (isCell(node.op())) return visitCell(node, operands);
  if (node.is(Scan)) return visitScan(node, operands);
  if (node.is(Hold)) return visitHold(node, operands);
  if (node.is(Flip) || node.is(ReverseSequence)) return runsBackwards(node);
  if (x->place.isMerged()) return node.is(Slice) && lead == 0 ? visitSkew(node) : mixesSteps(node);
  if (node.is(Concat) && axisOf(node) == x->place.axis) return visitConcat(node, operands, lead);
  if (lead != 0) return mixesSteps(node);
  switch (node.op()) {
      // clang-format off
    case Slice: return visitSlice(node, x);
    case Split: return visitSplit(node, x);
    case Gather: return visitGather(node, x);
    case Pad: return visitPad(node, x);
    case Resize: return visitResize(node, x);
    case DepthToSpace: case SpaceToDepth: return visitBlocks(node, x);
    case Col2Im: return visitFold(node, x);
    case CumSum: return visitCumSum(node, x);
    case GlobalAveragePool: case GlobalMaxPool: return visitReduction(node, x);
    default: return isReduction(node.op()) ? visitReduction(node, x) : visitSliding(node, x);
      // clang-format on
  }
}

}  // namespace cellfuse::stream
