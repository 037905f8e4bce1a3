#include "stream/time_axes.h"

#include <algorithm>
#include <tuple>

#include "ir/control_flow.h"
#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "ops/views.h"
#include "stream/stacking.h"

namespace cellfuse::stream {
namespace {

// One axis of one input, followed as far as it goes.
struct Trail {
  TimeAxis start;
  Places places;
  Evidence evidence = Evidence::None;
  bool isOpen = false;
  bool isNamed = false;

  Dim length() const { return start.input->shape()[start.axis]; }
  bool isCandidate() const {
    return isNamed || evidence >= (isOpen ? Evidence::Shift : Evidence::Window);
  }
  auto likelihood() const {
    return std::tuple(isNamed, isCandidate(), isOpen, evidence, -start.axis);
  }
  bool linesUpWith(const Trail& other) const {
    const auto isShared = [&](const auto& entry) {
      const auto found = other.places.find(entry.first);
      return found != other.places.end() && found->second.linesUpWith(entry.second);
    };
    return areNamesakes(length(), other.length()) ||
           (!length().isConstant() && length().sameAs(other.length())) ||
           std::ranges::any_of(places, isShared);
  }
};

bool stepsAlong(const Node& node, int operand, const Place& place) {
  if (!isRecurrent(node) || node.is(Op::Loop) || place.axis != 0 || place.isMerged()) return false;
  return node.is(Op::Scan) ? operand >= stateCountOf(node)
                           : operand == 0 || (operand == 1 && isCell(node.op()));
}

bool takesFrames(const Node& node, int operand, const Place& place) {
  return node.is(Op::Gather) && operand == 0 && axisOf(node) == place.axis &&
         node.operand(1)->rank() > 1 && node.operand(1)->shape().elementCount() != Dim(1);
}

Evidence evidenceOf(const Node& node, int operand, const Place& place) {
  if (stepsAlong(node, operand, place)) return Evidence::Recurrence;
  if (place.isMerged() || node.resultCount() == 0 || operand > 0) return Evidence::None;
  const AxisPath path = pathOf(node.result(), operand, place.axis);
  const Window& window = path.window;
  if (node.is(Op::Pad)) {
    const std::optional<op::Padding> padding = op::Pad(node).paddingOf(place.axis);
    if (padding && padding->before > 0 && padding->after == 0) return Evidence::OneSidedPadding;
  }
  if (window.reach > 1)
    return window.before > window.after + 1 || (window.before > 0 && window.after == 0)
               ? Evidence::OneSidedPadding
               : Evidence::Window;
  if (path.is(AxisPath::Kind::Carried) || path.is(AxisPath::Kind::Broadcast)) return Evidence::None;
  if (node.is(Op::CumSum) || takesFrames(node, operand, place)) return Evidence::Window;
  // A Resize by sizes lists the batch too.
  const bool resizes = node.is(Op::Resize) && place.axis > 0;
  const bool shifts = node.is(Op::Slice) || node.is(Op::Pad) || resizes || node.is(Op::Col2Im) ||
                      path.is(AxisPath::Kind::Windowed);
  return shifts && !node.result()->shape()[place.axis].is(1) ? Evidence::Shift : Evidence::None;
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
  if (isReshape(node.op())) {
    const std::optional<Stacking> stacking = operand == 0 ? stackingOf(node, place) : std::nullopt;
    return stacking ? std::optional(stacking->place) : std::nullopt;
  }
  if (place.isMerged() || isRecurrent(node) || isProduct(node.op())) return std::nullopt;
  if (takesFrames(node, operand, place)) {
    const Dims& sizes = node.operand(1)->shape().dims();
    const auto longest = std::ranges::max_element(
        sizes, {}, [](const Dim& size) { return size.isConstant() ? size.value() : INT64_MAX; });
    return Place::along(result, place.axis + static_cast<int>(longest - sizes.begin()));
  }
  const bool keepsAxes = node.is(Op::STFT) || result->rank() == node.operand(operand)->rank();
  if (!keepsAxes || result->shape()[place.axis].is(1)) return std::nullopt;
  return Place::along(result, place.axis);
}

// The batch keeps its place among other positions, where time takes them for steps.
Trail follow(const std::vector<Node*>& nodes, const TimeAxis& start, bool isTime) {
  Trail trail{start, {{start.input, Place::along(start.input, start.axis)}}};
  for (const Node* node : nodes) {
    for (int i = 0; i < node->operandCount(); ++i) {
      const auto found = trail.places.find(node->operand(i));
      if (found == trail.places.end()) continue;
      const Place place = found->second;
      trail.evidence = std::max(trail.evidence, evidenceOf(*node, i, place));
      for (const Value* result : node->results())
        if (const std::optional<Place> next = likelyPlace(result, i, place))
          trail.places.emplace(
              result, isTime && holdsFinerSteps(*next) ? Place::along(result, next->axis) : *next);
    }
  }
  return trail;
}

bool isLeftOpen(const TimeAxis& axis, const StreamRequest& request) {
  return request.open.contains({axis.input->index(), axis.axis}) ||
         !unpinned(axis.input->shape()[axis.axis]).isConstant();
}

// For each input that may have steps, the likeliest first.
std::vector<std::vector<Trail>> trailsOf(const Graph& graph, const StreamRequest& request) {
  const std::vector<Node*> nodes = graph.body().nodes();
  std::vector<std::vector<Trail>> all;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    Value* input = graph.body().arguments()[i];
    if (!input->type().isTensor() || graph.inputs[i].defaultValue) continue;
    std::vector<Trail> trails;
    for (int axis = 0; axis < input->rank(); ++axis) {
      if (input->shape()[axis].is(1)) continue;
      Trail& trail = trails.emplace_back(follow(nodes, {input, axis}, /*isTime=*/true));
      trail.isOpen = isLeftOpen(trail.start, request);
      trail.isNamed = request.named.contains({i, axis});
    }
    std::ranges::sort(trails, std::greater(), &Trail::likelihood);
    if (!trails.empty() && trails.front().isNamed) trails.resize(1);
    if (!trails.empty()) all.push_back(std::move(trails));
  }
  return all;
}

Reading readingFrom(const Trail& seed, const std::vector<std::vector<Trail>>& all) {
  std::vector<const Trail*> chosen{&seed};
  const auto hasChosen = [&](const std::vector<Trail>& trails) {
    return std::ranges::any_of(
        chosen, [&](const Trail* trail) { return trail->start.input == trails[0].start.input; });
  };
  const auto linesUp = [&](const Trail& trail) {
    return std::ranges::any_of(chosen,
                               [&](const Trail* other) { return trail.linesUpWith(*other); });
  };
  for (const bool takesOwnEvidence : {false, true, false}) {
    for (const std::vector<Trail>& trails : all) {
      if (hasChosen(trails)) continue;
      const Trail& best = trails.front();
      const auto found = std::ranges::find_if(trails, linesUp);
      // --time-axis is the only way to say that another sequence is given whole.
      const bool isLikely = !seed.isNamed && best.isCandidate() && best.evidence >= seed.evidence;
      if (found != trails.end()) {
        chosen.push_back(&*found);
      } else if (takesOwnEvidence && (best.isNamed || isLikely)) {
        chosen.push_back(&best);
      }
    }
  }
  Reading reading{{}, seed.evidence, seed.isOpen || seed.isNamed};
  for (const Trail* trail : chosen) reading.axes.push_back(trail->start);
  return reading;
}

}  // namespace

bool isRecurrent(const Node& node) {
  return isCell(node.op()) || node.is(Op::Scan) || node.is(Op::Loop) || isOnnxCell(node.op());
}

Places placesOf(const Graph& graph, const TimeAxis& start) {
  return follow(graph.body().nodes(), start, /*isTime=*/false).places;
}

std::vector<Reading> readingsOf(const Graph& graph, const StreamRequest& request) {
  const std::vector<std::vector<Trail>> all = trailsOf(graph, request);
  const auto leader = std::ranges::max_element(
      all, {}, [](const std::vector<Trail>& trails) { return trails.front().likelihood(); });
  std::vector<Reading> readings;
  if (leader == all.end()) return readings;
  for (const Trail& seed : *leader)
    if (seed.isCandidate() && seed.isOpen == leader->front().isOpen)
      readings.push_back(readingFrom(seed, all));
  return readings;
}

// Axis 0 is taken for the batch, and so is any other if time is axis 0.
std::optional<TimeAxis> silentRivalOf(const Graph& graph, const StreamRequest& request,
                                      const Reading& reading) {
  const auto [input, own] = reading.axes.front();
  if (reading.isOpen || own == 0) return std::nullopt;
  const bool hasSingleStep = std::ranges::any_of(graph.body().nodes(), [](const Node* node) {
    return isCell(node->op()) && unpinned(node->operand(0)->shape()[0]).is(1);
  });
  for (int axis = 1; axis < input->rank(); ++axis)
    if (axis != own && (isLeftOpen({input, axis}, request) ||
                        (hasSingleStep && unpinned(input->shape()[axis]).is(1))))
      return TimeAxis{input, axis};
  return std::nullopt;
}

std::vector<Reading> recurrentRivalsOf(const Graph& graph, const StreamRequest& request,
                                       const Reading& reading) {
  std::vector<Reading> rivals;
  if (!request.named.empty() || reading.evidence >= Evidence::OneSidedPadding) return rivals;
  const std::vector<std::vector<Trail>> all = trailsOf(graph, request);
  for (const std::vector<Trail>& trails : all)
    for (const Trail& trail : trails)
      if (trail.start.input == reading.axes.front().input && !trail.isOpen &&
          trail.evidence == Evidence::Recurrence)
        rivals.push_back(readingFrom(trail, all));
  return rivals;
}

}  // namespace cellfuse::stream
