#include <algorithm>

#include "ir/cell.h"
#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "stream/planner.h"

namespace cellfuse::stream {
namespace {

Refusal runsBackwards(const Node& node) {
  return refuse(Reason::LooksAhead, node.loc(), "it runs backwards, from the end of the sequence");
}

// A Slice's bound as a distance from the end, if it is that for every length.
std::optional<int64_t> distanceFromEnd(const Dim& bound, const Dim& length) {
  if (provenAtMost(kFarIndex, bound)) return 0;
  const Dim distance = provenAtMost(bound, -1) ? 0 - bound : length - bound;
  return distance.isConstant() ? std::optional(std::max<int64_t>(distance.value(), 0))
                               : std::nullopt;
}

// Takes `front` and `back` steps off a margin. The past falls below 0 if it has too few.
Margin trimmed(const Margin& margin, int64_t front, int64_t back) {
  const int64_t ofTail = std::min(back, margin.tail);
  return {margin.past - front - (back - ofTail), margin.tail - ofTail};
}

}  // namespace

Result<Type> Planner::typeOfSteps(const Node& node, const Value* sequence, int axis,
                                  int64_t count) const {
  Dims dims = sequence->shape().dims();
  dims.at(axis) = count;
  return plan_.sizes.stateType(node.loc(), {sequence->dtype(), dims});
}

// The operands from `first` up to `end` are walked along axis 0; the others must be steady.
Status Planner::alignSequences(const Node& node, int first, int end, int lead) {
  if (lead < first || lead >= end) return mixesSteps(node);
  for (int i = 0; i < node.operandCount(); ++i) {
    if (!node.operand(i)) continue;
    const Timing& timing = timingOf(node.operand(i));
    const bool isSequence = i >= first && i < end;
    if (isSequence && timing.is(Kind::Steps)) {
      if (timing.place.axis != 0) return mixesSteps(node);
      CF_TRY(requireNoMargin(timing));
      if (timing.place.isMerged()) return mixesSteps(node);
    } else {
      CF_TRY(requireSteady(node, node.operand(i)));
      if (isSequence) CF_TRY(stretch(node, i, 0, lead, 0));
    }
  }
  return ok();
}

Status Planner::visitCell(const Node& node, int lead) {
  if (Cell::of(node).spec.reverse) return runsBackwards(node);
  CF_TRY(alignSequences(node, 0, 2, lead));
  std::vector<Type> types;
  for (int i = 1; i < node.resultCount(); ++i) {
    CF_ASSIGN(types.emplace_back(), plan_.sizes.stateType(node.loc(), node.result(i)->type()));
  }
  setAll(node, Kind::Summary, &node);
  setSteps(node.result(), Place::along(node.result(), 0));
  plan_.recurrences.push_back(&node);
  carry(node, &Carrier::cell, types);
  return ok();
}

Status Planner::visitScan(const Node& node, int lead) {
  const ScanView scan(node);
  CF_TRY(alignSequences(node, static_cast<int>(scan.states.size()), node.operandCount(), lead));
  for (const Value* capture : capturesOf(scan.body)) CF_TRY(requireSteady(node, capture));
  std::vector<Type> types;
  for (const Carried& state : scan.states) {
    // Inference loses the batch size where two inputs each name it in their own way.
    Type type = state.argument->type();
    Dims dims = type.shape.dims();
    for (int axis = 0; axis < type.shape.rank(); ++axis)
      if (!plan_.sizes.has(dims[axis]) && !state.initial->shape()[axis].isConstant() &&
          state.next->shape()[axis].evaluate([](const std::string&) { return 7; }) == 7)
        dims[axis] = state.initial->shape()[axis];
    if (type.shape.hasRank()) type.shape = dims;
    CF_ASSIGN(types.emplace_back(), plan_.sizes.stateType(node.loc(), type));
  }
  setAll(node, Kind::Summary, &node);
  for (const Stacked& output : scan.outputs) {
    if (output.sequence->rank() < 1) return mixesSteps(node);
    setSteps(output.sequence, Place::along(output.sequence, 0));
  }
  plan_.recurrences.push_back(&node);
  carry(node, &Carrier::scan, types);
  return ok();
}

Status Planner::visitHold(const Node& node, int lead) {
  CF_TRY(alignSequences(node, 0, 2, lead));
  const Shape& shape = node.result()->shape();
  CF_ASSIGN(const Type type,
            plan_.sizes.stateType(node.loc(), {node.result()->dtype(), Dims{shape[1], shape[2]}}));
  setSteps(node.result(), Place::along(node.result(), 0));
  carry(node, &Carrier::hold, type);
  return ok();
}

Status Planner::visitLengthMask(const Node& node, const TimeAxis& clock) {
  CF_TRY(requireSteady(node, node.operand(0)));
  CF_ASSIGN(const Type type, plan_.sizes.stateType(node.loc(), node.operand(0)->type()));
  carry(node, &Carrier::lengths, type, clock.input, clock.axis);
  setSteps(node.result(), Place::along(node.result(), 0));
  return ok();
}

Status Planner::visitWindow(const Node& node, const Window& window) {
  const Timing timing = timingOf(node.operand(0));
  const int axis = timing.place.axis;
  if (window.stride != 1 || window.spread != 1)
    return refuse(Reason::LooksAhead, node.loc(),
                  "{} changes the rate of the steps, so a chunk could not have any length",
                  node.opName());
  const Margin margin{timing.margin.past + window.before - (window.reach - 1),
                      timing.margin.tail + window.after};
  if (margin.past < 0)
    return refuse(Reason::LooksAhead, node.loc(), "each step of {} needs the input {} further on",
                  node.opName(), -margin.past)
        .note("only causal padding, which is all in front, can stream");
  const bool padsZeros = node.is(Op::Conv) || node.is(Op::ConvTranspose) ||
                         (node.is(Op::AveragePool) && op::Sliding(node).countsPadding());
  if (window.before < 0 || window.after < 0 ||
      (node.resultCount() > 1 && node.result(1)->isUsed()) ||
      (window.before > 0 && (!padsZeros || op::Sliding(node).padsSame())))
    return mixesSteps(node);
  if (window.before > 0) {
    CF_ASSIGN(const Type type, typeOfSteps(node, node.operand(0), axis, window.before));
    carry(node, &Carrier::paddedWindow, axis, timing.margin, type);
  }
  setSteps(node.result(), Place::along(node.result(), axis), margin, &node);
  return ok();
}

Status Planner::visitPad(const Node& node) {
  const Timing timing = timingOf(node.operand(0));
  const int axis = timing.place.axis;
  const std::optional<op::Padding> padding = op::Pad(node).paddingOf(axis);
  const op::PadMode mode = op::Pad(node).mode();
  if (!padding || (mode != op::PadMode::Constant && mode != op::PadMode::Edge))
    return mixesSteps(node);
  const auto [before, after] = *padding;
  if (before < 0 || after < 0) return mixesSteps(node);
  if (before > 0) {
    CF_ASSIGN(const Type type, typeOfSteps(node, node.result(), axis, before));
    carry(node, &Carrier::pad, axis, timing.margin, type);
  }
  setSteps(node.result(), Place::along(node.result(), axis),
           {timing.margin.past + before, timing.margin.tail + after}, &node);
  return ok();
}

Status Planner::visitConcat(const Node& node) {
  const Timing timing = timingOf(node.operands().back());
  const int axis = timing.place.axis;
  Dim before = 0;
  for (int i = 0; i + 1 < node.operandCount(); ++i) {
    CF_TRY(requireSteady(node, node.operand(i)));
    before = before + node.operand(i)->shape()[axis];
  }
  if (!before.isConstant() || before.is(0)) return mixesSteps(node);
  CF_ASSIGN(const Type type, typeOfSteps(node, node.result(), axis, before.value()));
  carry(node, &Carrier::prefix, axis, timing.margin, type);
  setSteps(node.result(), Place::along(node.result(), axis),
           {timing.margin.past + before.value(), timing.margin.tail}, &node);
  return ok();
}

Status Planner::visitSlice(const Node& node) {
  const Timing timing = timingOf(node.operand(0));
  const Dim& length = timing.place.length;
  const op::Slice slice(node);
  const Ints axes = slice.axes().value_or(Ints());
  const Ints strides = slice.steps().value_or(Ints());
  const size_t entry = positionIn(axes, timing.place.axis);
  const std::optional<Dims>& starts = slice.starts()->contents();
  const std::optional<Dims>& ends = slice.ends()->contents();
  if (!starts || !ends ||
      entry >= std::min({axes.size(), strides.size(), starts->size(), ends->size()}))
    return mixesSteps(node);
  if (strides[entry] < 0) return runsBackwards(node);
  const std::optional<int64_t> back = distanceFromEnd((*ends)[entry], length);
  if (strides[entry] != 1 || !back) return mixesSteps(node);

  Dims from = *starts;
  Dims to = *ends;
  to[entry] = *back > 0 ? -*back : kFarIndex;
  const bool isFromFront = from[entry].isConstant() && from[entry].value() >= 0;
  const Margin margin = trimmed(timing.margin, isFromFront ? from[entry].value() : 0, *back);
  const std::optional<int64_t> last = distanceFromEnd(from[entry], length);
  if (isFromFront && margin.past >= 0) {
    setSteps(node.result(), Place::along(node.result(), timing.place.axis), margin, timing.cause);
  } else if (last && *last > *back && *back >= timing.margin.tail &&
             *last <= timing.margin.total() + 1) {
    from[entry] = -*last;
    setAll(node, Kind::Summary, &node);
  } else {
    return mixesSteps(node);
  }
  const auto isSteady = [&](const Dim& bound) { return plan_.sizes.has(bound); };
  if (!std::ranges::all_of(from, isSteady) || !std::ranges::all_of(to, isSteady))
    return mixesSteps(node);
  edit(node, [=](Node& self, Carrier&, const SteadySizes& sizes) {
    Builder b(self);
    self.setOperand(1, b.cast(sizes.vectorOf(b, from), self.operand(1)->dtype()));
    self.setOperand(2, b.cast(sizes.vectorOf(b, to), op::Slice(self).ends()->dtype()));
  });
  return ok();
}

Status Planner::visitGather(const Node& node) {
  const Timing& timing = timingOf(node.operand(0));
  const Dim index = scalarContents(node.operand(1));
  const int64_t last = -1 - timing.margin.tail;
  if (node.operand(1)->rank() < 0 || !(index.is(last) || index.sameAs(timing.place.length + last)))
    return refuse(Reason::LooksAhead, node.loc(),
                  "it picks a step other than the last out of the whole sequence");
  setAll(node, Kind::Summary, &node);
  edit(node, [=](Node& self, Carrier&, const SteadySizes&) {
    const Tensor indices = Tensor::fromInts(DType::I64, Ints(self.operand(1)->rank(), 1), {last});
    self.setOperand(1, self.graph().constant(indices));
  });
  return ok();
}

Status Planner::visitCumSum(const Node& node) {
  const Timing timing = timingOf(node.operand(0));
  const int axis = timing.place.axis;
  if (!constantInt(node.operand(1))) return mixesSteps(node);
  if (op::Cumulative(node).isReversed()) return runsBackwards(node);
  CF_TRY(requireNoMargin(timing));
  CF_ASSIGN(const Type type, typeOfSteps(node, node.result(), axis, 1));
  setSteps(node.result(), Place::along(node.result(), axis));
  carry(node, &Carrier::runningSum, axis, type);
  return ok();
}

Status Planner::visitReduction(const Node& node) {
  const Value* x = node.operand(0);
  if (!op::Reduce(node).axes()) return mixesSteps(node);
  // This is how Keras makes a zero state of the right shape.
  if (node.is(Op::ReduceSum) && isZeros(x)) return ok();
  // Masked layers ask whether a row has had a valid step.
  const bool isTally = node.is(Op::ReduceSum) || node.is(Op::ReduceMax) || node.is(Op::ReduceMin);
  if (!isTally || !isZeroOrOne(x))
    return refuse(Reason::LooksAhead, node.loc(), "{} works on all steps of the sequence at once",
                  node.opName());
  CF_TRY(requireNoMargin(timingOf(x)));
  CF_ASSIGN(const Type type, plan_.sizes.stateType(node.loc(), node.result()->type()));
  setAll(node, Kind::Summary, &node);
  carry(node, &Carrier::tally, type);
  return ok();
}

Status Planner::visitAlongTime(const Node& node, int lead) {
  const Place place = timingOf(node.operand(lead)).place;
  if (isCell(node.op())) return visitCell(node, lead);
  if (node.is(Op::Scan)) return visitScan(node, lead);
  if (node.is(Op::Hold)) return visitHold(node, lead);
  if (node.is(Op::Flip) || node.is(Op::ReverseSequence)) return runsBackwards(node);
  if (place.isMerged() || node.result()->rank() < 0) return mixesSteps(node);
  if (node.is(Op::Concat) && axisOf(node) == place.axis && lead + 1 == node.operandCount())
    return visitConcat(node);
  if (lead != 0) return mixesSteps(node);
  if (node.is(Op::Slice)) return visitSlice(node);
  if (node.is(Op::Gather)) return visitGather(node);

  for (int i = 1; i < node.operandCount(); ++i) CF_TRY(requireSteady(node, node.operand(i)));
  if (node.is(Op::Pad)) return visitPad(node);
  if (const AxisPath path = pathOf(node.result(), 0, place.axis); path.is(AxisPath::Kind::Windowed))
    return visitWindow(node, path.window);
  if (node.is(Op::CumSum)) return visitCumSum(node);
  return isReduction(node.op()) ? visitReduction(node) : mixesSteps(node);
}

}  // namespace cellfuse::stream
