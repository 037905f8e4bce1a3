#include "stream/time_axes.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "ir/control_flow.h"
#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse::stream {
namespace {

// How strongly an operator suggests that an axis is time.
enum class Evidence : uint8_t { None, Window, OneSidedPadding, Recurrence };

// One axis of one input, followed as far as it goes.
struct Trail {
  TimeAxis start;
  std::unordered_map<const Value*, Place> places;
  Evidence evidence = Evidence::None;

  auto likelihood() const {
    return std::tuple(evidence, !start.input->shape()[start.axis].isConstant(), -start.axis);
  }
  bool meets(const Trail& other) const {
    return std::ranges::any_of(places, [&](const auto& entry) {
      const auto found = other.places.find(entry.first);
      return found != other.places.end() && found->second.linesUpWith(entry.second);
    });
  }
};

bool stepsAlong(const Node& node, int operand, const Place& place) {
  if (!isRecurrent(node) || node.is(Op::Loop) || place.axis != 0 || place.isMerged()) return false;
  return node.is(Op::Scan) ? operand >= stateCountOf(node)
                           : operand == 0 || (operand == 1 && isCell(node.op()));
}

Evidence evidenceOf(const Node& node, int operand, const Place& place) {
  if (stepsAlong(node, operand, place)) return Evidence::Recurrence;
  if (node.is(Op::Pad) && operand == 0 && !place.isMerged()) {
    const std::optional<op::Padding> padding = op::Pad(node).paddingOf(place.axis);
    if (padding && padding->before > 0 && padding->after == 0) return Evidence::OneSidedPadding;
  }
  const Window window =
      node.resultCount() > 0 ? pathOf(node.result(), operand, place.axis).window : Window();
  if (window.reach == 1 || place.isMerged()) return Evidence::None;
  return window.before > window.after ? Evidence::OneSidedPadding : Evidence::Window;
}

// An operator that mixes the steps is passed too, so that the proof gets to name it.
std::optional<Place> likelyPlace(const Value* result, int operand, const Place& place) {
  const Node& node = *result->producer();
  if (std::optional<Place> exact = placeAfter(result, operand, place)) return exact;
  if (stepsAlong(node, operand, place)) {
    const int64_t states = stateCountOf(node);
    const bool isSequence = node.is(Op::Scan) ? result->index() >= states : result->index() == 0;
    return isSequence ? std::optional(Place::along(result, 0)) : std::nullopt;
  }
  if (isRecurrent(node) || isReshape(node.op()) || isProduct(node.op()) || place.isMerged() ||
      result->rank() != node.operand(operand)->rank() || result->shape()[place.axis].is(1))
    return std::nullopt;
  return Place::along(result, place.axis);
}

Trail follow(const std::vector<Node*>& nodes, const TimeAxis& start) {
  Trail trail{start, {{start.input, Place::along(start.input, start.axis)}}};
  for (const Node* node : nodes) {
    for (int i = 0; i < node->operandCount(); ++i) {
      const auto found = trail.places.find(node->operand(i));
      if (found == trail.places.end()) continue;
      const Place place = found->second;
      trail.evidence = std::max(trail.evidence, evidenceOf(*node, i, place));
      for (const Value* result : node->results())
        if (const std::optional<Place> next = likelyPlace(result, i, place))
          trail.places.emplace(result, *next);
    }
  }
  return trail;
}

}  // namespace

bool isRecurrent(const Node& node) {
  return isCell(node.op()) || node.is(Op::Scan) || node.is(Op::Loop) || isOnnxCell(node.op());
}

std::vector<TimeAxis> findTimeAxes(const Graph& graph) {
  const std::vector<Node*> nodes = graph.body().nodes();
  bool hasRecurrence = false;
  walk(graph.body(), [&](const Node& node) { hasRecurrence |= isRecurrent(node); });
  const Evidence needed = hasRecurrence ? Evidence::Recurrence : Evidence::Window;

  std::vector<Trail> chosen;
  std::vector<std::vector<Trail>> undecided;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    Value* input = graph.body().arguments()[i];
    if (!input->type().isTensor() || graph.inputs[i].defaultValue) continue;
    std::vector<Trail> trails;
    for (int axis = 0; axis < input->rank(); ++axis)
      if (!input->shape()[axis].is(1)) trails.push_back(follow(nodes, {input, axis}));
    const auto best = std::ranges::max_element(trails, {}, &Trail::likelihood);
    if (best != trails.end() && best->evidence >= needed) {
      chosen.push_back(std::move(*best));
    } else {
      undecided.push_back(std::move(trails));
    }
  }

  std::vector<TimeAxis> axes;
  axes.reserve(chosen.size());
  for (const Trail& trail : chosen) axes.push_back(trail.start);
  const auto linesUp = [&](const Trail& trail) {
    const Dim length = trail.start.input->shape()[trail.start.axis];
    return std::ranges::any_of(chosen, [&](const Trail& other) {
      const Dim otherLength = other.start.input->shape()[other.start.axis];
      return trail.meets(other) || areNamesakes(length, otherLength) ||
             (!length.isConstant() && length.sameAs(otherLength));
    });
  };
  for (const std::vector<Trail>& trails : undecided)
    if (const auto found = std::ranges::find_if(trails, linesUp); found != trails.end())
      axes.push_back(found->start);
  return axes;
}

}  // namespace cellfuse::stream
