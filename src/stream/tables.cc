#include <algorithm>

#include "ops/interpreter.h"
#include "ops/views.h"
#include "stream/planner.h"
#include "stream/strided_indices.h"

namespace cellfuse::stream {
namespace {

constexpr int kDeepestTable = 48;

Tensor stepsOf(const Tensor& table, int axis, int64_t from, int64_t to) {
  return compute(Op::Slice,
                 {table, Tensor::ofInts({from}), Tensor::ofInts({to}), Tensor::ofInts({axis})});
}

// Step numbers may be narrower than the source's, and stay so while they are computed with.
Values withOneWidth(Builder& b, const Node& node, Values operands) {
  const auto isNarrowed = [&](int i) {
    return operands[i] && operands[i]->dtype() != node.operand(i)->dtype();
  };
  if (std::ranges::none_of(countingFrom(0, node.operandCount()), isNarrowed)) return operands;
  for (int i = 0; i < node.operandCount(); ++i) {
    if (!operands[i] || node.operand(i)->dtype() != DType::I64) continue;
    if (isElementwise(node.op())) {
      operands[i] = b.cast(operands[i], DType::I32);
    } else if (!has(node.op(), kSelects)) {
      operands[i] = b.cast(operands[i], DType::I64);
    }
  }
  return operands;
}

}  // namespace

// `step` broadcasts to one step of `type`.
const Signal* Planner::repeated(const Signal* step, const Type& type, const Signal& like) {
  const Place& place = like.place;
  Dims sizes = type.shape.dims();
  sizes.at(place.axis) = place.outer * place.inner;
  if (!std::ranges::all_of(sizes, [&](const Dim& size) { return plan_.sizes.has(size); }))
    return nullptr;
  Signal result = like;
  result.type = type;
  return network_.generated(result, {step}, [=](Work& work, const Values& operands) -> Values {
    Values shape;
    for (const Dim& size : sizes) shape.push_back(work.sizes.vectorOf(work.b, {size}));
    shape[like.place.axis] = work.count(like.timing) * shape[like.place.axis];
    return {work.b.add(Op::Expand, {operands[0], work.b.shapeFrom(shape)})};
  });
}

const Signal* Planner::counted(const Signal* first, const Signal* step, const Signal& like) {
  if (like.place.isMerged()) return nullptr;
  return network_.generated(like, {first, step}, [=](Work& work, const Values& operands) -> Values {
    Ints others = countingFrom(0, like.type.shape.rank());
    std::erase(others, like.place.axis);
    Term numbers = work.stepNumbers(like.timing);
    if (like.type.dtype != DType::I64) numbers = numbers.cast(like.type.dtype);
    const DType dtype = numbers->dtype();
    return {numbers.unsqueeze(others) * work.b.cast(operands[1], dtype) +
            work.b.cast(operands[0], dtype)};
  });
}

// A table that has the same steps for each chunk, except at its ends. The sum of a window's
// overlaps is one.
const Signal* Planner::periodic(const Tensor& table, const Signal& like) {
  const int axis = like.place.axis;
  const int64_t length = table.dim(axis);
  const int64_t period = like.timing.rate;
  if (like.place.isMerged() || !isNumeric(table.dtype()) || table.size() == 0) return nullptr;
  const int64_t stride = stridesOf(table.dims())[axis];
  int64_t first = 0;
  int64_t end = length;
  for (int64_t i = 0; i < table.size(); ++i) {
    const int64_t step = i / stride % length;
    if (step < period || table.doubleAt(i) == table.doubleAt(i - period * stride)) continue;
    if (2 * step < length + period) {
      first = std::max(first, step - period + 1);
    } else {
      end = std::min(end, step);
    }
  }
  if (end - first < std::max(3 * period, length / 2)) return nullptr;

  Signal middle = like;
  middle.timing.extra -= first + length - end;
  const auto make = [=](Work& work, const Values& operands) -> Values {
    const int64_t phase = (work.extent.from % period + period) % period;
    const Term steps =
        Term(work.b, work.b.iota(work.count(like.timing))) + static_cast<double>(phase);
    return {work.b.add(Op::Gather, {operands[0], steps.apply(Op::Mod, static_cast<double>(period))},
                       {{"axis", axis}})};
  };
  const Signal* steps =
      network_.generated(middle, {constant(stepsOf(table, axis, first, first + period))}, make);
  return network_.joined({first, constant(stepsOf(table, axis, 0, first)), false}, steps,
                         {length - end, constant(stepsOf(table, axis, end, length)), false});
}

// The lengths count from the start of the stream.
const Signal* Planner::maskOfLengths(const Node& node, const Signal& like) {
  const Signal* lengths = signalOf(op::LengthMask(node).lengths());
  const Result<StateType> type =
      plan_.sizes.stateType(node.loc(), node.operand(0)->type(), node.operand(0));
  if (like.place.axis != 0 || like.place.isMerged() || !lengths->is(Kind::Steady) || !type)
    return nullptr;
  const auto make = [=, type = *type](Work& work, const Values& operands) -> Values {
    Builder& b = work.b;
    const Timing& timing = like.timing;
    const Term wanted = Term(b, operands[0]) - static_cast<double>(work.extent.from);
    const States::State taken = work.states.add(b, type);
    const Term steps = work.clocks[timing.clock].chunks(b) * static_cast<double>(timing.rate);
    // It stops at the length, and so cannot overflow.
    Value* next = (steps.cast(wanted->dtype()) + taken.value).apply(Op::Min, wanted);
    work.states.setNext(taken, next);
    return {b.add(Op::LengthMask,
                  {wanted - (work.extent.isAtEnd ? next : taken.value), work.count(timing)})};
  };
  return network_.generated(like, {lengths}, make);
}

const Signal* Planner::generateStepwise(const Node& node, const Signal& like, int depth) {
  const int axis = like.place.axis;
  const bool isRetargeted = isReshape(node.op()) || node.is(Op::Expand);
  if (node.resultCount() != 1 || !node.regions().empty() ||
      !(isRetargeted || treatsPositionsAlike(node.result(), axis)))
    return nullptr;
  Signals operands;
  bool hasSteps = false;
  for (int i = 0; i < (isRetargeted ? 1 : node.operandCount()); ++i) {
    const std::optional<int> own = axisBefore(node.result(), i, axis);
    Signal along = like;
    along.place.axis = own.value_or(0);
    operands.push_back(own ? generate(node.operand(i), along, depth + 1)
                           : signalOf(node.operand(i)));
    if (own ? !operands.back() : !requireWhole(node, i, operands.back())) return nullptr;
    hasSteps |= own.has_value();
  }
  const Result<Stage::Make> make =
      isRetargeted ? retargeted(node, axis)
                   : Stage::Make([&node](Work& work, const Values& values) {
                       return copyWith(work.b, node, withOneWidth(work.b, node, values));
                     });
  if (!hasSteps || !make) return nullptr;
  const Signal* result = network_.stepwise(operands, {like.place}, Cost::Moves, *make).front();
  const_cast<Signal*>(result)->type = like.type;
  return result;
}

const Signal* Planner::generate(Value* value, Signal like, int depth) {
  const int axis = like.place.axis;
  const Signal* own = signalOf(value);
  if (depth > kDeepestTable || own->is(Kind::Steps) || own->is(Kind::Summary)) return nullptr;
  const auto [known, isNew] = generated_.try_emplace(
      {value, axis, like.timing.clock, like.timing.rate, like.timing.extra}, nullptr);
  if (!isNew && (!known->second || known->second->place.linesUpWith(like.place)))
    return known->second;
  like.type = value->type();
  const Signal*& result = known->second;

  const Node* node = value->producer();
  if (!own->is(Kind::Length) && isUniformAlong(value, axis)) {
    const auto first = [=](Builder& b, Value* all) { return b.slice(all, axis, 0, 1); };
    result = repeated(derived(own, first), like.type, like);
  } else if (const Tensor* table = value->constant()) {
    const std::optional<StridedIndices> numbers = stridedIndicesOf(value, axis);
    result = numbers && numbers->step > 0
                 ? counted(constant(numbers->first),
                           constant(Tensor::fromInts(table->dtype(), {}, {numbers->step})), like)
                 : periodic(*table, like);
  } else if (!node) {
    result = nullptr;
  } else if (node->is(Op::ConstantOfShape)) {
    result = repeated(constant(op::ConstantOfShape(*node).value().reshaped({})), like.type, like);
  } else if (node->is(Op::Range)) {
    const Signal* first = signalOf(op::Range(*node).start());
    const Signal* step = signalOf(op::Range(*node).step());
    result =
        first->is(Kind::Steady) && step->is(Kind::Steady) ? counted(first, step, like) : nullptr;
  } else if (node->is(Op::LengthMask)) {
    result = maskOfLengths(*node, like);
  } else if (const int back = axis - value->rank();
             (node->is(Op::Expand) || node->is(Op::Tile)) &&
             (node->operand(0)->rank() < -back || node->operand(0)->shape()[back].is(1))) {
    // A Tile that repeats other axes too does so first.
    const Signal* step = signalOf(node->operand(0));
    Dims repeats = node->is(Op::Tile) ? node->operand(1)->contents().value_or(Dims()) : Dims();
    if (!repeats.empty()) repeats.at(axis) = 1;
    const auto isSteady = [&](const Dim& size) { return plan_.sizes.has(size); };
    if (!requireWhole(*node, 0, step) || !std::ranges::all_of(repeats, isSteady)) return nullptr;
    const auto tile = [=](Work& work, const Values& x) -> Values {
      return {work.b.add(Op::Tile, {x[0], work.sizes.vectorOf(work.b, repeats)})};
    };
    result =
        repeated(repeats.empty() ? step : network_.whole({step}, 1, tile).front(), like.type, like);
  } else {
    result = generateStepwise(*node, like, depth);
  }
  return result;
}

Result<const Signal*> Planner::adopt(const Node& user, Value* value, int axis, const Signal& like) {
  Signal along = like;
  along.place.axis = axis;
  const Signal* steps = generate(value, along, 0);
  if (!steps) {
    CF_TRY(requireWhole(user, 0, signalOf(value)));
    return refuse(Reason::LooksAhead, user.loc(),
                  "it has values of its own for each of the {} steps of a whole sequence",
                  value->shape()[axis].str());
  }
  const auto widen = [dtype = value->dtype()](Work& work, const Values& x) {
    return Values{work.b.cast(x[0], dtype)};
  };
  return network_.stepwise({steps}, {steps->place}, Cost::Moves, widen).front();
}

const Signal* Planner::adoptAlone(const Node& user, Value* value) {
  for (int axis = 0; axis < value->rank(); ++axis) {
    const std::optional<Timing> timing = timingOfSize(value->shape()[axis]);
    if (!timing) continue;
    const Result<const Signal*> steps =
        adopt(user, value, axis, {.place = Place::along(value, axis), .timing = *timing});
    return steps ? *steps : nullptr;
  }
  return nullptr;
}

}  // namespace cellfuse::stream
