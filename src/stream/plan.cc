#include <algorithm>
#include <numeric>

#include "ir/dim_rounding.h"
#include "ir/kept_state.h"
#include "ir/walk.h"
#include "ops/infer/infer.h"
#include "ops/size_uses.h"
#include "ops/views.h"
#include "stream/planner.h"
#include "stream/stacking.h"
#include "stream/time_axes.h"

namespace cellfuse::stream {
namespace {

constexpr int64_t kLongestChunk = 1 << 20;

std::string countSymbolOf(size_t clock) { return fmt::format("?chunks{}", clock); }

// Such an operand has the same effect at any length if its numbers are settled.
bool takesSizes(const Node& node, int operand) {
  using enum Op;
  constexpr Op kShapers[] = {Reshape, Expand, Slice, Pad, Tile, Split, Resize};
  return node.is(ConstantOfShape) || node.is(Range) ||
         (operand > 0 && std::ranges::count(kShapers, node.op()) > 0);
}

bool hasSteps(const Signal* signal) { return signal && signal->is(Signal::Kind::Steps); }

Stage::Make copying(const Node& node) {
  return [&node](Work& work, const Values& inputs) { return copyWith(work.b, node, inputs); };
}

}  // namespace

Refusal mixesSteps(const Node& node) {
  return refuse(Reason::LooksAhead, node.loc(),
                "{} is not known to need only the past and a few steps ahead", node.opName());
}

Refusal runsBackwards(const Node& node) {
  return refuse(Reason::LooksAhead, node.loc(), "it runs backwards, from the end of the sequence");
}

const Signal* Planner::signalOf(Value* value) {
  if (!value) return nullptr;
  const Signal*& signal = signals_[value];
  if (!signal)
    signal = network_.whole({}, 1, [=](Work&, const Values&) { return Values{value}; }).front();
  return signal;
}

void Planner::bind(Value* value, const Signal* signal) {
  signals_[value] = signal;
  // The network made the signal, and has left these to us.
  Signal& own = *const_cast<Signal*>(signal);
  if (own.is(Kind::Steps) && !own.place.isMerged()) {
    Dims dims = value->shape().dims();
    Dim& length = dims.at(own.place.axis);
    // Inference gives up on some operators, and later nodes may compute with this size.
    if (const std::optional<Dim>& chunks = chunks_[own.timing.clock];
        chunks && !length.isConstant())
      length = *chunks * own.timing.rate + own.timing.extra;
    own.place.length = length;
    value->setType({value->dtype(), dims});
  }
  own.type = value->type();
  own.origin = value;
}

void Planner::bindResults(const Node& node, const Signals& signals) {
  for (Value* result : node.results()) bind(result, signals.at(result->index()));
}

std::optional<size_t> Planner::clockIn(const Dim& size) const {
  for (size_t clock = 0; clock < chunks_.size() && !size.isConstant(); ++clock)
    if (std::ranges::count(size.symbols(), countSymbolOf(clock)) > 0) return clock;
  return std::nullopt;
}

std::optional<Timing> Planner::timingOfSize(const Dim& size) const {
  const std::optional<size_t> clock = clockIn(size);
  if (!clock) return std::nullopt;
  const Dim chunks = chunks_[*clock].value_or(Dim());
  const Dim rate = slopeOf(size, countSymbolOf(*clock));
  const Dim extra = size - chunks * rate;
  if (!rate.isConstant() || rate.value() < 1 || !extra.isConstant()) return std::nullopt;
  return Timing{*clock, rate.value(), extra.value()};
}

Status Planner::requireFactor(int64_t factor) {
  if (factor == 1) return ok();
  if (factor <= kLongestChunk / plan_.chunk) missingFactor_ = factor;
  return refuse(Reason::Limit, network_.node->loc(), "a chunk would have more than {} steps",
                kLongestChunk);
}

Status Planner::requireStride(const Signal& x, int64_t stride) {
  return requireFactor(stride / std::gcd(stride, x.timing.rate));
}

Status Planner::requireWhole(const Node& node, int index, const Signal* operand) {
  if (!operand || operand->is(Kind::Steady) || operand->is(Kind::Head) ||
      (operand->isSettled && takesSizes(node, index)))
    return ok();
  if (operand->is(Kind::Steps)) return mixesSteps(node);
  if (operand->is(Kind::Length))
    return refuse(Reason::LooksAhead, node.loc(), "it needs the length of the whole sequence");
  return refuse(Reason::LooksAhead, node.loc(),
                "each of its steps needs what {} gives at the end of the sequence",
                operand->cause->loc());
}

Result<Signals> Planner::withOtherOperands(const Node& node, const Signal* first) {
  Signals operands{first};
  for (int i = 1; i < node.operandCount(); ++i)
    CF_TRY(requireWhole(node, i, operands.emplace_back(signalOf(node.operand(i)))));
  return operands;
}

// Sizes are known from the types, whichever tensor they are read from.
bool Planner::readsSizes(const Node& node) {
  Value* result = node.result();
  const std::optional<Ints> shape = result->shape().constant();
  if (node.resultCount() != 1 || !result->type().isTensor() || !result->contents() || !shape)
    return false;
  const Dims numbers = *result->contents();
  const auto isSteady = [&](const Dim& size) { return plan_.sizes.has(size); };
  const bool counts = !std::ranges::all_of(numbers, isSteady);
  std::vector<std::optional<Timing>> timings;
  for (const Dim& number : numbers)
    if (!timings.emplace_back(timingOfSize(number)) && !isSteady(number)) return false;
  // Only the length itself is sure to be linear for short sequences too.
  if (counts && !node.is(Op::Shape)) return false;

  const auto make = [=, dtype = result->dtype()](Work& work, const Values&) -> Values {
    Builder& b = work.b;
    Values parts{b.ints({})};
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (const std::optional<Timing>& timing = timings[i]) {
        Clock& clock = work.clocks[timing->clock];
        const Term chunks = clock.total(b).cast(DType::I64) + clock.chunks(b);
        parts.push_back(chunks * static_cast<double>(timing->rate) +
                        static_cast<double>(timing->extra));
      } else {
        parts.push_back(work.sizes.vectorOf(b, {numbers[i]}));
      }
    }
    return {b.reshape(b.cast(b.concat(parts, 0), dtype), *shape)};
  };
  const auto always = contents_.find(result);
  const bool isConstant = always != contents_.end() && always->second == numbers;
  const Signal like{.kind = isConstant ? Kind::Steady : Kind::Length,
                    .cause = &node,
                    .isSettled = !isConstant && !counts};
  bindResults(node, network_.whole({}, 1, make, like));
  return true;
}

Status Planner::visitWithoutSteps(const Node& node, Signals operands) {
  const Values values = operandsAndCapturesOf(node);
  const auto growsWithTime = [&](const Dim& size) { return clockIn(size).has_value(); };
  const auto hasKind = [&](Kind kind) {
    return std::ranges::any_of(operands, [&](const Signal* x) { return x && x->is(kind); });
  };
  // At a fixed length, picks from both ends may be all the steps, taken one by one.
  if (hasKind(Kind::Head) && hasKind(Kind::Summary) && !chunks_.front()) return mixesSteps(node);
  const Signal* length = nullptr;
  bool isComputable = true;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Signal* operand = operands[i];
    if (!operand || !operand->is(Kind::Length) || (operand->isSettled && takesSizes(node, i)))
      continue;
    length = operand;
    isComputable &= operand->stage && !operand->isSettled;
    // An operator along time makes steps of what was only made for each step.
    const Dims& dims = values[i]->shape().dims();
    const auto grows = std::ranges::find_if(dims, growsWithTime);
    if (grows == dims.end() || i >= node.operandCount() ||
        axisAfter(node.result(), i, static_cast<int>(grows - dims.begin())))
      continue;
    if (const Signal* steps = adoptAlone(node, values[i])) {
      operands[i] = steps;
      return visitWithSteps(node, operands);
    }
  }
  for (const Value* result : node.results())
    isComputable &= std::ranges::none_of(result->shape().dims(), growsWithTime);
  if (length && !isComputable) {
    for (Value* result : node.results())
      bind(result, network_.add({.kind = Kind::Length, .cause = length->cause}));
  } else {
    bindResults(node, network_.whole(operands, node.resultCount(), copying(node)));
  }
  return ok();
}

// The shape that the source asks for may hold its length.
Result<Stage::Make> Planner::retargeted(const Node& node, int axis) const {
  const Dims& from = node.operand(0)->shape().dims();
  Dims target = node.result()->shape().dims();
  const bool expands = node.is(Op::Expand);
  for (int back = 1; expands && back <= std::ssize(from); ++back)
    if (from.end()[-back].sameAs(target.end()[-back])) target.end()[-back] = 1;
  target.at(axis) = expands ? 1 : -1;
  Ints sources;
  for (const Dim& size : target) {
    sources.push_back(plan_.sizes.has(size) ? -1 : std::ranges::find(from, size) - from.begin());
    if (sources.back() == std::ssize(from) || clockIn(size))
      return mixesSteps(node).advise("fix the sizes of the inputs other than time with --shape");
  }
  return Stage::Make([=](Work& work, const Values& operands) -> Values {
    Values sizes;
    for (size_t i = 0; i < target.size(); ++i)
      sizes.push_back(sources[i] < 0 ? work.sizes.vectorOf(work.b, {target[i]})
                                     : work.b.sizeOf(operands[0], sources[i]));
    return {work.b.add(expands ? Op::Expand : Op::Reshape, {operands[0], work.b.shapeFrom(sizes)})};
  });
}

// [T,6] as [2T/3,9]: a few steps are stacked, and parted into another number of steps.
Status Planner::visitRegrouping(const Node& node, const Signal* x) {
  const int axis = x->place.axis;
  const Dims& from = node.operand(0)->shape().dims();
  const Dims& to = node.result()->shape().dims();
  if (x->place.isMerged() || std::ssize(to) <= axis ||
      !Shape(Dims(from.begin(), from.begin() + axis)).sameAs(Dims(to.begin(), to.begin() + axis)))
    return mixesSteps(node);
  const Dim given = Shape(Dims(from.begin() + axis + 1, from.end())).elementCount();
  const Dim wanted = Shape(Dims(to.begin() + axis + 1, to.end())).elementCount();
  if (!given.isConstant() || !wanted.isConstant() || given.value() < 1 || wanted.value() < 1 ||
      wanted.value() % given.value() == 0 || given.value() % wanted.value() == 0)
    return mixesSteps(node);
  const int64_t common = std::gcd(given.value(), wanted.value());
  const int64_t steps = wanted.value() / common;
  const int64_t factor = given.value() / common;
  CF_TRY(requireStride(*x, steps));
  // A group that is half known would give some of its steps late.
  if (x->timing.extra % steps != 0 || x->timing.known % steps != 0) return mixesSteps(node);
  CF_ASSIGN(const Stage::Make make, retargeted(node, axis));
  const Place place = Place::along(node.result(), axis);
  bind(node.result(), network_.regrouped(x, steps, factor, place, make));
  return ok();
}

Status Planner::visitReshape(const Node& node, const Signal* x) {
  const std::optional<Place> place = placeAfter(node.result(), 0, x->place);
  const std::optional<Stacking> stacking = place ? std::nullopt : stackingOf(node, x->place);
  if (!place && !stacking) return visitRegrouping(node, x);
  const Place next = place ? *place : stacking->place;
  CF_ASSIGN(const Stage::Make make, retargeted(node, next.axis));
  if (stacking) {
    CF_TRY(requireStride(*x, stacking->steps));
    bind(node.result(),
         network_.windowed({x}, stacking->steps, stacking->steps, next, Cost::Moves, make));
  } else if (holdsFinerSteps(next)) {
    const Place finer = Place::along(node.result(), next.axis);
    bind(node.result(), network_.refined(x, next.inner.value(), finer, make));
  } else {
    bindResults(node, network_.stepwise({x}, {next}, Cost::Moves, make));
  }
  return ok();
}

// Each step of the results is computed from the same step of the operands.
Status Planner::visitStepwise(const Node& node, Signals operands, int lead) {
  const Signal& leader = *operands[lead];
  const Value* first = node.result();
  const Place place = placeAfter(first, lead, leader.place).value_or(Place());
  if (node.is(Op::Expand)) {
    CF_ASSIGN(const Stage::Make make, retargeted(node, place.axis));
    bindResults(node, network_.stepwise({&leader}, {place}, Cost::Moves, make));
    return ok();
  }
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (!operands[i] || i == lead) continue;
    const bool isCaptured = i >= node.operandCount();
    if (hasSteps(operands[i]) && !isCaptured) {
      const std::optional<Place> own = placeAfter(first, i, operands[i]->place);
      if (!own || !own->linesUpWith(place) || operands[i]->timing.rate != leader.timing.rate)
        return mixesSteps(node);
      continue;
    }
    if (!isCaptured && node.operand(i)->rank() < 0) return mixesSteps(node);
    const std::optional<int> axis = isCaptured ? std::nullopt : axisBefore(first, i, place.axis);
    if (axis && !node.operand(i)->shape()[*axis].is(1)) {
      CF_ASSIGN(operands[i], adopt(node, node.operand(i), *axis, leader));
    } else {
      CF_TRY(requireWhole(node, i, operands[i]));
    }
  }
  std::vector<Place> places;
  for (const Value* result : node.results()) {
    const std::optional<Place> own = placeAfter(result, lead, leader.place);
    if (!own && result->isUsed()) return mixesSteps(node);
    places.push_back(own.value_or(place));
  }
  const Cost cost = has(node.op(), kSelects) || node.is(Op::Pad) ? Cost::Moves : Cost::Computes;
  const Signals results = network_.stepwise(operands, places, cost, copying(node));
  for (Value* result : node.results())
    if (result->isUsed()) bind(result, results[result->index()]);
  return ok();
}

Status Planner::visitWithSteps(const Node& node, Signals operands) {
  const auto lead = static_cast<int>(std::ranges::find_if(operands, hasSteps) - operands.begin());
  if (lead >= node.operandCount() || node.result()->rank() < 0) return mixesSteps(node);
  if (isReshape(node.op()) && lead == 0) return visitReshape(node, operands[0]);
  return placeAfter(node.result(), lead, operands[lead]->place)
             ? visitStepwise(node, std::move(operands), lead)
             : visitAlongTime(node, operands, lead);
}

Status Planner::visit(const Node& node) {
  // An earlier node may have taken this one along.
  if (node.resultCount() == 0 || signals_.contains(node.result())) return ok();
  if (!isDeterministic(node))
    return refuse(Reason::UnsupportedFeature, node.loc(),
                  "{} is random or unknown, so chunks may not give what a whole sequence does",
                  node.opName());
  network_.node = &node;
  for (const Value* result : node.results())
    for (const Dims& sizes : {result->shape().dims(), result->contents().value_or(Dims())})
      for (const Dim& size : sizes)
        if (const std::optional<size_t> clock = clockIn(size))
          CF_TRY(requireFactor(roundingOf(size, countSymbolOf(*clock))));

  Signals operands;
  for (Value* input : operandsAndCapturesOf(node)) operands.push_back(signalOf(input));
  const auto isSteady = [](const Signal* signal) { return !signal || signal->is(Kind::Steady); };
  if (!std::ranges::all_of(operands, isSteady) && readsSizes(node)) return ok();
  if (node.is(Op::Shape) || node.is(Op::Size)) {
    if (hasSteps(operands[0]) || operands[0]->is(Kind::Length)) {
      bind(node.result(), network_.add({.kind = Kind::Length, .cause = &node}));
      return ok();
    }
  }
  return std::ranges::any_of(operands, hasSteps) ? visitWithSteps(node, std::move(operands))
                                                 : visitWithoutSteps(node, std::move(operands));
}

Status Planner::visitOutput(size_t index) {
  Value* value = graph_.body().results()[index];
  const Signal* signal = signalOf(value);
  if (!signal->stage)
    if (const Signal* steps = adoptAlone(*value->producer(), value)) signal = steps;
  if (!signal->stage || signal->isSettled)
    return refuse(Reason::LooksAhead, graph_.outputs[index].name,
                  "it needs the length of the whole sequence, which {} reads",
                  signal->cause->loc());
  if (signal->is(Kind::Head))
    return refuse(Reason::LooksAhead, signal->cause->loc(),
                  "it picks only the first steps out of the whole sequence");
  const int64_t end = std::min<int64_t>(firmlyKnown(*signal), 0);
  plan_.outputs.push_back({signal, {end, end}});
  return ok();
}

void Planner::openInputs() {
  const SizeUses uses(graph_);
  const int64_t fewestChunks = std::max<int64_t>(1 << 10, (1 << 22) / plan_.chunk);
  Dims lengths;
  for (const auto& [input, axis] : plan_.timeAxes) lengths.push_back(input->shape()[axis]);
  for (const auto& [input, axis] : plan_.timeAxes) {
    Dims dims = input->shape().dims();
    const auto clock =
        static_cast<size_t>(std::ranges::find(lengths, dims[axis]) - lengths.begin());
    // An exporter may leave the length open and still build it into an operator.
    if (const std::optional<std::string> symbol = dims[axis].symbolName())
      if (const std::optional<int64_t> size = uses.groupOf(*symbol).requiredSize)
        dims[axis] = *size;
    Timing timing{clock, plan_.chunk};
    if (dims[axis].isConstant()) {
      chunks_.emplace_back();
      timing.extra = dims[axis].value() % plan_.chunk;
      if (plan_.roundsUp && timing.extra > 0) timing.extra -= plan_.chunk;
      plan_.unusedSteps = std::max(plan_.unusedSteps, -timing.extra);
    } else {
      const Dim chunks = Dim::symbol(countSymbolOf(clock)) + fewestChunks;
      chunks_.emplace_back(chunks);
      dims[axis] = chunks * plan_.chunk;
    }
    input->setType({input->dtype(), dims});
    input->setContents(std::nullopt);
    signals_[input] = network_.input({.kind = Kind::Steps,
                                      .type = input->type(),
                                      .origin = input,
                                      .place = Place::along(input, axis),
                                      .timing = timing});
  }
}

Status Planner::run() {
  openInputs();
  for (const KeptState& state : keptStatesOf(graph_)) {
    CF_TRY(plan_.sizes.stateType(state.keeper.name, state.before->type()));
    const auto first = [state, type = state.before->type()](Work& work, const Values&) -> Values {
      Builder& b = work.b;
      return {state.saved ? b.constant(*state.saved)
                          : b.fill(work.sizes.vectorOf(b, type.shape.dims()), type.dtype, 0)};
    };
    signals_[state.before] = network_.whole({}, 1, first).front();
  }
  for (Node* node : graph_.body().nodes()) {
    if (node->resultCount() > 0 && !signals_.contains(node->result())) inferNode(*node);
    CF_TRY(visit(*node));
  }
  for (size_t i = 0; i < ownPortCount(graph_.outputs); ++i) CF_TRY(visitOutput(i));
  return ok();
}

namespace {

Result<SteadySizes> steadySizesOf(const Graph& graph, const std::vector<TimeAxis>& timeAxes) {
  SteadySizes sizes;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    Value* input = graph.body().arguments()[i];
    const auto time = std::ranges::find(timeAxes, input, &TimeAxis::input);
    const int timeAxis = time == timeAxes.end() ? -1 : time->axis;
    sizes.learnFrom(input, timeAxis);
    for (int axis = 0; axis < input->rank(); ++axis) {
      const Dim size = input->shape()[axis];
      if (axis == timeAxis || size.isConstant()) continue;
      const auto isAsLong = [&](const TimeAxis& one) {
        return one.input->shape()[one.axis] == size;
      };
      if (std::ranges::any_of(timeAxes, isAsLong))
        return refuse(Reason::LooksAhead, graph.inputs[i].name,
                      "its axis {} is as long as the whole sequence", axis);
      sizes.follow(placesOf(graph, {input, axis}));
    }
  }
  return sizes;
}

}  // namespace

Result<Plan> planStream(Graph& graph, const std::vector<TimeAxis>& timeAxes, bool roundsUp) {
  CF_ASSIGN(const SteadySizes sizes, steadySizesOf(graph, timeAxes));
  Planner::Contents contents;
  for (const Node* node : graph.body().nodes())
    for (const Value* result : node->results())
      if (result->contents()) contents[result] = *result->contents();
  std::vector<Type> types;
  for (const TimeAxis& time : timeAxes) types.push_back(time.input->type());
  // Each round at least doubles the chunk.
  for (int64_t chunk = 1;;) {
    Plan plan;
    plan.timeAxes = timeAxes;
    plan.chunk = chunk;
    plan.roundsUp = roundsUp;
    plan.sizes = sizes;
    Planner planner(graph, plan, contents);
    const Status status = planner.run();
    for (size_t i = 0; i < types.size(); ++i) timeAxes[i].input->setType(types[i]);
    inferGraph(graph);
    if (status) return plan;
    if (planner.missingFactor() == 1) return status.error();
    chunk *= planner.missingFactor();
  }
}

}  // namespace cellfuse::stream
