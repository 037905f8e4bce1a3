#include <algorithm>

#include "ir/kept_state.h"
#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/query.h"
#include "ops/views.h"
#include "stream/planner.h"

namespace cellfuse::stream {

Refusal mixesSteps(const Node& node) {
  return refuse(Reason::LooksAhead, node.loc(),
                "{} is not known to need only the present step and earlier ones", node.opName());
}

const Timing& Planner::timingOf(const Value* value) const {
  static const Timing kSteady;
  const auto found = timings_.find(value);
  return found == timings_.end() ? kSteady : found->second;
}

void Planner::setSteps(Value* value, const Place& place, Margin margin, const Node* cause) {
  timings_[value] = {Kind::Steps, place, margin, cause};
  for (std::string& symbol : place.length.symbols()) timeSymbols_.insert(std::move(symbol));
  if (margin == Margin()) placesBySize_.try_emplace(value->shape()[place.axis].str(), place);
  if (!place.isMerged() && margin == Margin())
    clocks_.try_emplace(place.length.str(), value, place.axis);
  plan_.sizes.learnFrom(value, place.axis);
}

void Planner::setAll(const Node& node, Kind kind, const Node* cause) {
  for (const Value* result : node.results()) timings_[result] = {.kind = kind, .cause = cause};
}

bool Planner::mentionsTime(const Dim& size) const {
  return std::ranges::any_of(size.symbols(),
                             [&](const std::string& name) { return timeSymbols_.contains(name); });
}

Status Planner::requireSteady(const Node& node, const Value* value) const {
  const Timing& timing = timingOf(value);
  if (timing.is(Kind::Steady)) return ok();
  if (timing.is(Kind::Steps)) return mixesSteps(node);
  if (timing.is(Kind::Length))
    return refuse(Reason::LooksAhead, node.loc(), "it needs the length of the whole sequence");
  return refuse(Reason::LooksAhead, node.loc(),
                "each of its steps needs what {} gives at the end of the sequence",
                timing.cause->loc());
}

Status Planner::requireNoMargin(const Timing& timing) {
  if (timing.margin == Margin()) return ok();
  return refuse(Reason::LooksAhead, timing.cause->loc(),
                "it makes the sequence longer, and nothing after it takes those steps off again");
}

// A size that time does not affect is steady, whichever tensor it is read from.
bool Planner::readsSteadySizes(const Node& node) {
  const Value* result = node.result();
  if (node.resultCount() != 1 || !result->type().isTensor() || !isInteger(result->dtype()) ||
      result->rank() > 1 || !result->contents())
    return false;
  const Dims contents = *result->contents();
  if (!std::ranges::all_of(contents, [&](const Dim& size) { return plan_.sizes.has(size); }))
    return false;
  edit(node, [contents, type = result->type()](Node& self, Carrier&, const SteadySizes& sizes) {
    Builder b(self);
    Value* vector = b.cast(sizes.vectorOf(b, contents), type.dtype);
    self.result()->replaceAllUsesWith(type.shape.rank() == 0 ? b.squeeze(vector, {0}) : vector);
  });
  return true;
}

// What is only repeated for each step, or counts them, can be made anew for each chunk.
bool Planner::spreadsOverSteps(const Node& node) {
  const bool counts = node.is(Op::Range) && splatOf(op::Range(node).start()) == 0.0 &&
                      splatOf(op::Range(node).step()) == 1.0;
  const bool repeats =
      (node.is(Op::Expand) || node.is(Op::Tile)) && timingOf(node.operand(0)).is(Kind::Steady);
  if (!counts && !repeats && !node.is(Op::ConstantOfShape)) return false;
  const Dims& dims = node.result()->shape().dims();
  const auto isOpen = [&](const Dim& size) { return !plan_.sizes.has(size); };
  const auto steps = std::ranges::find_if(dims, isOpen);
  if (std::ranges::count_if(dims, isOpen) != 1 || !placesBySize_.contains(steps->str()))
    return false;
  Place place = placesBySize_.at(steps->str());
  place.axis = static_cast<int>(steps - dims.begin());
  if (counts ? place.isMerged() : !isUniformAlong(node.result(), place.axis)) return false;
  setSteps(node.result(), place);
  if (counts) carry(node, &Carrier::stepNumbers);
  return true;
}

Status Planner::visitWithoutSteps(const Node& node) {
  const Timing* summary = nullptr;
  const Timing* length = nullptr;
  for (const Value* input : inputsOf(node)) {
    const Timing& timing = timingOf(input);
    if (timing.is(Kind::Summary)) summary = &timing;
    if (timing.is(Kind::Length)) length = &timing;
  }
  if (summary && length)
    return refuse(Reason::LooksAhead, node.loc(), "it needs the length of the whole sequence");
  if (summary) setAll(node, Kind::Summary, summary->cause);
  if (length && !spreadsOverSteps(node)) setAll(node, Kind::Length, length->cause);
  if (!summary && !length)
    for (Value* result : node.results())
      if (std::ranges::none_of(result->shape().dims(),
                               [&](const Dim& size) { return mentionsTime(size); }))
        plan_.sizes.learnFrom(result);
  return ok();
}

Status Planner::stretch(const Node& node, int operand, int axis, int lead, int leadAxis) {
  if (!isUniformAlong(node.operand(operand), axis))
    return refuse(Reason::LooksAhead, node.loc(),
                  "it has values of its own for each of the {} steps of a whole sequence",
                  node.operand(operand)->shape()[axis].str());
  edit(node, [=](Node& self, Carrier&, const SteadySizes&) {
    Builder b(self);
    Value* value = self.operand(operand);
    Values shape(value->rank(), b.intScalar(1));
    shape[axis] = b.sizeOf(self.operand(lead), leadAxis);
    self.setOperand(operand, b.add(Op::Expand, {b.slice(value, axis, 0, 1), b.shapeFrom(shape)}));
  });
  return ok();
}

// The shape that a Reshape or an Expand asks for may hold the source's length as a constant.
Status Planner::retarget(const Node& node) {
  const Shape& from = node.operand(0)->shape();
  Dims target = node.result()->shape().dims();
  const bool expands = node.is(Op::Expand);
  for (int back = 1; expands && back <= from.rank(); ++back)
    if (from[-back].sameAs(target.end()[-back])) target.end()[-back] = 1;
  target[timingOf(node.result()).place.axis] = expands ? 1 : -1;
  for (const Dim& size : target)
    if (!plan_.sizes.has(size) || mentionsTime(size)) return mixesSteps(node);
  edit(node, [=](Node& self, Carrier&, const SteadySizes& sizes) {
    Builder b(self);
    self.result()->replaceAllUsesWith(
        b.add(expands ? Op::Expand : Op::Reshape, {self.operand(0), sizes.vectorOf(b, target)}));
  });
  return ok();
}

// Each step of the results is computed from the same step of the operands.
Status Planner::visitStepwise(const Node& node, int lead) {
  const Timing leader = timingOf(node.operand(lead));
  const Value* first = node.result();
  const Place place = placeAfter(first, lead, leader.place).value_or(Place());
  const bool isRetargeted =
      node.is(Op::Reshape) || node.is(Op::Expand) || (node.is(Op::Squeeze) && !node.operand(1));
  for (int i = 0; i < (isRetargeted ? 1 : node.operandCount()); ++i) {
    const Value* operand = node.operand(i);
    if (!operand || i == lead) continue;
    const Timing& timing = timingOf(operand);
    if (timing.is(Kind::Steps)) {
      const std::optional<Place> own = placeAfter(first, i, timing.place);
      if (!own || !own->linesUpWith(place) || timing.margin != leader.margin)
        return mixesSteps(node);
      continue;
    }
    CF_TRY(requireSteady(node, operand));
    if (operand->rank() < 0) return mixesSteps(node);
    for (int axis = 0; axis < operand->rank(); ++axis)
      if (!operand->shape()[axis].is(1) && axisAfter(first, i, axis) == place.axis)
        CF_TRY(stretch(node, i, axis, lead, leader.place.axis));
  }
  // The sizes that a reshape makes must be found in front of it.
  if (isRetargeted) {
    timings_[first] = {Kind::Steps, place};
    CF_TRY(retarget(node));
  }
  for (Value* result : node.results()) {
    const std::optional<Place> own = placeAfter(result, lead, leader.place);
    if (!own && result->isUsed()) return mixesSteps(node);
    if (own) setSteps(result, *own, leader.margin, leader.cause);
  }
  return ok();
}

Status Planner::visit(const Node& node) {
  if (!isDeterministic(node))
    return refuse(Reason::UnsupportedFeature, node.loc(),
                  "{} is random or unknown, so chunks may not give what a whole sequence does",
                  node.opName());
  if (node.is(Op::LengthMask)) {
    const auto clock = clocks_.find(node.result()->shape()[0].str());
    if (clock != clocks_.end()) return visitLengthMask(node, clock->second);
  }
  const Values inputs = inputsOf(node);
  const auto isSteady = [&](const Value* value) { return timingOf(value).is(Kind::Steady); };
  const auto hasSteps = [&](const Value* value) { return timingOf(value).is(Kind::Steps); };
  if (!std::ranges::all_of(inputs, isSteady) && readsSteadySizes(node)) return ok();
  if (std::ranges::none_of(inputs, hasSteps)) return visitWithoutSteps(node);
  if (node.is(Op::Shape) || node.is(Op::Size)) {
    setAll(node, Kind::Length, &node);
    return ok();
  }
  const auto found = std::ranges::find_if(node.operands(), hasSteps);
  if (found == node.operands().end()) return mixesSteps(node);
  const int lead = static_cast<int>(found - node.operands().begin());
  return placeAfter(node.result(), lead, timingOf(*found).place) ? visitStepwise(node, lead)
                                                                 : visitAlongTime(node, lead);
}

Result<Plan> Planner::run(const Graph& graph, const std::vector<TimeAxis>& timeAxes) && {
  for (const auto& [input, axis] : timeAxes) setSteps(input, Place::along(input, axis));
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    Value* input = graph.body().arguments()[i];
    const Timing& timing = timingOf(input);
    for (int axis = 0; axis < input->rank(); ++axis)
      if (mentionsTime(input->shape()[axis]) &&
          !(timing.is(Kind::Steps) && timing.place.axis == axis))
        return refuse(Reason::LooksAhead, graph.inputs[i].name,
                      "its axis {} is as long as the whole sequence", axis);
    if (timing.is(Kind::Steady)) plan_.sizes.learnFrom(input);
  }
  for (const Node* node : graph.body().nodes()) CF_TRY(visit(*node));
  for (size_t i = 0; i < ownPortCount(graph.outputs); ++i) {
    const Timing& timing = timingOf(graph.body().results()[i]);
    CF_TRY(requireNoMargin(timing));
    plan_.outputs.push_back(timing.is(Kind::Steps) ? std::optional(timing.place) : std::nullopt);
    if (timing.is(Kind::Length))
      return refuse(Reason::LooksAhead, graph.outputs[i].name,
                    "it needs the length of the whole sequence, which {} reads",
                    timing.cause->loc());
  }
  return std::move(plan_);
}

}  // namespace cellfuse::stream
