#include <limits>

#include "ir/indexing.h"
#include "ops/query.h"
#include "read/cntk/ops/lowering.h"
#include "rewrite/term.h"

namespace cellfuse::cntk {
namespace {

void requireSequence(const Call& call, size_t operand) {
  if (call[operand].isSequence()) return;
  if (call.isStep) call.unsupported("it needs a whole sequence, but lies inside a recurrence");
  call.malformed("operand {} is not a sequence", operand);
}

// A delay that is in no cycle shifts the sequence.
Flows lowerDelay(Call& call) {
  Builder& b = call.b;
  requireSequence(call, 0);
  const int64_t offset = call.integer("offset");
  if (offset < 1) call.malformed("the offset is {}", offset);
  if (offset > 1 && call[1].isSequence())
    call.unsupported("the offset is above 1, and the initial state is a sequence");
  const bool looksBack = call.function.op == Primitive::PastValue;
  const Values operands = aligned(b, {call[0], boundaryState(b, call[1], looksBack)});
  Value* x = operands[0];
  Value* initial = operands[1];
  Values sizes = sizesOf(b, x, 0, x->rank());
  Value* steps = std::exchange(sizes[0], b.intScalar(offset));
  Value* edge = b.add(Op::Expand, {initial, b.shapeFrom(sizes)});
  if (!Shape(call[0].with(edge).staticDims()).sameAs(call[0].with(x).staticDims()))
    call.unsupported("the initial state is larger than a step");
  if (looksBack)
    return {call[0].with(b.sliceBetween(b.concat({edge, x}, 0), 0, b.intScalar(0), steps))};
  Flow y = call[0].with(b.slice(b.concat({x, edge}, 0), 0, offset, kFarIndex));
  if (y.lengths) y.value = b.add(Op::Where, {insideRows(b, y, offset), y.value, initial});
  return {y};
}

Flows lowerReconcileDynamicAxis(Call& call) {
  if (call[0].dynamicRank > call[1].dynamicRank) call.unsupported("it takes a dynamic axis away");
  return {spreadLike(call.b, call[0], call[1])};
}

const Function* producerOf(const Variable* variable, Primitive op, size_t operandCount) {
  const Function* function = variable->producer;
  return function && function->op == op && function->inputs.size() == operandCount ? function
                                                                                   : nullptr;
}

bool isFilledWith(const Variable* variable, double value) {
  return variable->kind == Variable::Kind::Constant && variable->value.splat() == value;
}

// A delay of zeros that starts from 1 flags the first n steps, or as -n the last n.
std::optional<int64_t> flaggedEdge(const Variable* flags) {
  const Function* delay = flags->producer;
  if (!delay || !delay->isDelay() || delay->inputs.size() != 2) return std::nullopt;
  const Function* zeros = producerOf(delay->operand(0), Primitive::ReconcileDynamicAxis, 2);
  const int64_t offset = delay->attributes["offset"].integer().value_or(0);
  if (!zeros || !isFilledWith(zeros->operand(0), 0) || !isFilledWith(delay->operand(1), 1) ||
      offset < 1)
    return std::nullopt;
  return delay->op == Primitive::PastValue ? offset : -offset;
}

std::optional<StepRange> flaggedSide(const Variable* flags) {
  const Function* minus = producerOf(flags, Primitive::Minus, 2);
  const bool isNegated = minus && isFilledWith(minus->operand(0), 1);
  const std::optional<int64_t> edge = flaggedEdge(isNegated ? minus->operand(1) : flags);
  if (!edge) return std::nullopt;
  return (*edge > 0) == isNegated ? StepRange{*edge} : StepRange{0, *edge};
}

/// The steps that are flagged, if the flags are those of sequence.first, last or slice.
std::optional<StepRange> flaggedSteps(const Variable* flags) {
  const Function* both = producerOf(flags, Primitive::ElementTimes, 2);
  if (!both) return flaggedSide(flags);
  const std::optional<StepRange> from = flaggedSide(both->operand(0));
  const std::optional<StepRange> to = flaggedSide(both->operand(1));
  if (!from || !to || from->end || to->begin != 0) return std::nullopt;
  return StepRange{from->begin, to->end};
}

Value* takeSteps(Builder& b, Value* x, const Flow& index) {
  const auto [begin, end] = *index.steps;
  return index.isSequence() ? b.slice(x, 0, begin, end.value_or(kFarIndex)) : b.pick(x, 0, begin);
}

// Lists step t as often as the running sum of `counts`, rounded up, grows there.
Flow listSteps(Builder& b, const Flow& counts, bool areFlags, bool listsOne) {
  const double margin =
      1 - (counts.value->dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon());
  // CNTK sums in float64, which flags do not need and TFLite lacks.
  const DType dtype = areFlags ? DType::F32 : DType::F64;
  Value* sums = b.add(Op::CumSum, {b.cast(padded(b, counts, 0), dtype), b.intScalar(0)});
  sums = b.cast(b.add(Op::Ceil, {b.add(Op::Mul, {sums, b.scalar(dtype, margin)})}), DType::I64);
  const auto firstAbove = [&](Value* position, int axis) {
    Value* isAbove = b.cast(b.add(Op::Greater, {sums, position}), DType::F32);
    return b.add(Op::ArgMax, {isAbove}, {{"axis", axis}, {"keepdims", 0}});
  };
  if (listsOne) return {firstAbove(b.intScalar(0), 0), kBatch};
  const Term lengths = atLeast(Term(b, sums).reduce(Op::ReduceMax, {0}, false), 0);
  // What follows may need a step, even if every row is empty.
  Value* longest = atLeast(lengths.reduce(Op::ReduceMax, {0}, false), 1);
  return {firstAbove(b.unsqueeze(b.iota(longest), {1, 2}), 1), kSequence, lengths};
}

Flows lowerWhere(Call& call) {
  Builder& b = call.b;
  requireSequence(call, 0);
  if (!Shape(call[0].staticDims()).elementCount().is(1))
    call.malformed("the condition is not one number for each step");
  const Flow flags =
      call[0].with(b.squeeze(call[0].value, countingFrom(kSequence, call[0].staticRank())));
  // A slice of one step has no sequence axis.
  const std::optional<std::vector<Axis>> axes = call.findAxes("newDynamicAxes");
  const Dictionary& attributes = call.function.attributes;
  const bool listsOne = axes ? axes->size() == 1
                             : attributes["newSequenceAxisLengthScalingFactor"].integer() == 0 &&
                                   attributes["newSequenceAxisLengthAdditiveFactor"].integer() == 1;
  Flow index{.dynamicRank = listsOne ? kBatch : kSequence};
  const std::optional<StepRange> steps = flaggedSteps(call.function.operand(0));
  if (!flags.lengths) index.steps = steps;
  if (index.steps) {
    Value* numbers = b.unsqueeze(b.iota(b.sizeOf(flags.value, 0)), {1});
    index.value = takeSteps(b, spread(b, numbers, sizesOf(b, flags.value, 0, kSequence)), index);
  } else {
    index = listSteps(b, flags, steps || isZeroOrOne(call[0].value), listsOne);
  }
  index.value = b.cast(index.value, flags.value->dtype());
  return {index};
}

// CNTK turns step numbers into places in its own packing here. We keep the step numbers.
Flows lowerPackedIndex(Call& call) { return {call[1]}; }

/// i64[steps, batch]
Value* stepNumbers(Call& call) {
  const Flow& index = call[1];
  if (!producerOf(call.function.operand(1), Primitive::PackedIndex, 2) || index.staticRank() != 0 ||
      index.dynamicRank == kNoBatch)
    call.unsupported("its indices do not come from a condition on a sequence");
  return call.b.unsqueeze(call.b.cast(index.value, DType::I64),
                          countingFrom(0, kSequence - index.dynamicRank));
}

Flows lowerGatherPacked(Call& call) {
  Builder& b = call.b;
  const Flow& index = call[1];
  requireSequence(call, 0);
  if (index.steps) return {index.with(takeSteps(b, call[0].value, index))};
  Value* y = gatherSteps(b, call[0].value, stepNumbers(call));
  return {index.with(index.isSequence() ? y : b.squeeze(y, {0}))};
}

Flows lowerScatterPacked(Call& call) {
  Builder& b = call.b;
  requireSequence(call, 2);
  Value* numbers = stepNumbers(call);
  if (call[0].dynamicRank != call[1].dynamicRank)
    call.unsupported("its data and its indices have different dynamic axes");
  Value* x = padded(b, call[1].with(call[0].value), 0);
  if (!call[0].isSequence()) x = b.unsqueeze(x, {0});
  Values sizes = sizesOf(b, x, 0, x->rank());
  Value* places =
      spread(b, b.unsqueeze(numbers, countingFrom(kSequence, call[0].staticRank())), sizes);
  sizes[0] = b.sizeOf(call[2].value, 0);
  Value* zeros = b.fill(b.shapeFrom(sizes), x->dtype(), 0);
  return {call[2].with(
      b.add(Op::ScatterElements, {zeros, places, x}, {{"axis", 0}, {"reduction", "add"}}))};
}

// The sequence axis becomes the slowest static one. The second result marks the real steps.
Flows lowerUnpackSequence(Call& call) {
  Builder& b = call.b;
  requireSequence(call, 0);
  const double padding = call.real("sequenceUnpackPaddingValue");
  const Flow ones = spreadLike(b, {call.number(1)}, call[0]);
  return {{b.moveAxis(padded(b, call[0], padding), 0, 1), kBatch},
          {b.moveAxis(padded(b, ones, 0), 0, 1), kBatch}};
}

Flow asSequence(Call& call) {
  if (call[0].dynamicRank != kBatch || call[0].staticRank() == 0 || call.isStep)
    call.malformed("its operand must have the batch axis, a static axis and no sequence axis");
  return {call.b.moveAxis(call[0].value, 1, 0), kSequence};
}

Flows lowerToSequence(Call& call) {
  Builder& b = call.b;
  Flow y = asSequence(call);
  if (call.operands.size() == 1) return {y};
  if (call[1].dynamicRank != kBatch || !Shape(call[1].staticDims()).elementCount().is(1))
    call.malformed("the lengths are not one number for each row");
  // A convolution along the sequence gives the length of its own result here.
  const Variable* source = call.function.operand(1);
  if (const Function* stop = producerOf(source, Primitive::StopGradient, 1))
    source = stop->operand(0);
  if (producerOf(source, Primitive::ConvolutionSequenceShape, 2)) return {y};
  y.lengths =
      b.cast(b.squeeze(call[1].value, countingFrom(kBatch, call[1].staticRank())), DType::I64);
  Value* longest = b.add(Op::ReduceMax, {y.lengths, b.ints({0})}, {{"keepdims", 0}});
  y.value = b.sliceBetween(y.value, 0, b.intScalar(0), b.add(Op::Max, {longest, b.intScalar(1)}));
  return {y};
}

Flows lowerToSequenceLike(Call& call) {
  Builder& b = call.b;
  requireSequence(call, 1);
  const Flow y = asSequence(call);
  return {call[1].with(b.sliceBetween(y.value, 0, b.intScalar(0), b.sizeOf(call[1].value, 0)))};
}

constexpr Lowering kSequenceLowerings[] = {
    {Primitive::FutureValue, 2, 2, lowerDelay},
    {Primitive::GatherPacked, 2, 2, lowerGatherPacked},
    {Primitive::PackedIndex, 2, 2, lowerPackedIndex},
    {Primitive::PastValue, 2, 2, lowerDelay},
    {Primitive::ReconcileDynamicAxis, 2, 2, lowerReconcileDynamicAxis},
    {Primitive::ScatterPacked, 3, 3, lowerScatterPacked},
    {Primitive::ToSequence, 1, 2, lowerToSequence},
    {Primitive::ToSequenceLike, 2, 2, lowerToSequenceLike},
    {Primitive::UnpackSequence, 1, 1, lowerUnpackSequence},
    {Primitive::Where, 1, 1, lowerWhere},
};

}  // namespace

Lowerings sequenceLowerings() { return kSequenceLowerings; }

}  // namespace cellfuse::cntk
