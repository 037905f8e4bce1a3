#include <algorithm>

#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "rewrite/driver.h"

namespace cellfuse {
namespace {

constexpr int64_t kMostUnrolledNodes = 1'000'000;
// They add about 300 KB to a file.
constexpr int64_t kMostShortNodes = 4096;

// One Split takes less time than a Slice for each step.
Values stepsOf(Builder& b, Value* sequence, int count) {
  if (count == 1) return {b.squeeze(sequence, {0})};
  Values steps;
  const Dim rows = sequence->shape()[1];
  if (sequence->dtype() == DType::F32 && sequence->shape().constant() && sequence->rank() > 1 &&
      !sequence->shape().elementCount().is(0))
    return b.addMany(Op::Split, {b.mergeAxes(sequence, 0), b.ints(Ints(count, rows.value()))},
                     count, {{"axis", 0}});
  for (int t = 0; t < count; ++t) steps.push_back(b.pick(sequence, 0, t));
  return steps;
}

Value* stacked(Builder& b, Values steps) {
  if (steps.size() == 1) return b.unsqueeze(steps[0], {0});
  const Ints sizes = steps.front()->shape().constant().value_or(Ints());
  const auto isAlike = [&](const Value* step) { return step->shape().constant() == sizes; };
  if (!sizes.empty() && !contains(sizes, 0) && std::ranges::all_of(steps, isAlike))
    return b.splitAxis(b.concat(steps, 0), 0, std::ssize(steps), sizes[0]);
  for (Value*& step : steps) step = b.unsqueeze(step, {0});
  return b.concat(steps, 0);
}

Patch unrolled(Node& node, int count) {
  const ScanView scan(node);
  Patch patch(node);
  const size_t stateCount = scan.states.size();
  Values results(node.operands().begin(), node.operands().begin() + std::ssize(scan.states));
  std::vector<Values> steps(scan.outputs.size());
  std::vector<Values> given;
  for (const Stacked& input : scan.inputs) {
    const bool isAsLong = input.sequence->shape()[0].is(count);
    given.push_back(stepsOf(
        patch, isAsLong ? input.sequence : patch.slice(input.sequence, 0, 0, count), count));
  }
  for (int t = 0; t < count; ++t) {
    ValueMap map;
    for (size_t i = 0; i < stateCount; ++i) map.set(scan.states[i].argument, results[i]);
    for (size_t i = 0; i < given.size(); ++i) map.set(scan.inputs[i].element, given[i][t]);
    results = patch.inlineRegion(scan.body, map);
    for (size_t i = 0; i < steps.size(); ++i) steps[i].push_back(results[stateCount + i]);
  }
  for (size_t i = 0; i < steps.size(); ++i) results[stateCount + i] = stacked(patch, steps[i]);
  patch.replaceResults(node, results);
  return patch;
}

Status unroll(Node& node, int64_t& budget) {
  const ScanView scan(node);
  const Dim length = scan.inputs.front().sequence->shape()[0];
  if (!length.isConstant() || length.is(0))
    return refuse(Reason::UnsupportedFeature, node.loc(), "--unroll needs a fixed number of steps")
        .advise("give the length with --shape");
  budget -= std::min(length.value(), kMostUnrolledNodes + 1) * (std::ssize(scan.body.nodes()) + 1);
  if (budget < 0)
    return refuse(Reason::Limit, node.loc(), "--unroll would write more than {} operators",
                  kMostUnrolledNodes);
  return unrolled(node, static_cast<int>(length.value())).apply();
}

struct Unrolling {
  bool changed = false;
  /// Why the first Scan that was chosen and stays is still there.
  Status status = ok();
};

Unrolling unrollChosen(Graph& graph, int64_t budget,
                       const std::function<bool(const Node&)>& isChosen) {
  Unrolling outcome;
  walk(graph.body(), [&](Node& node) {
    if (!node.is(Op::Scan) || !isChosen(node)) return;
    const Status status = unroll(node, budget);
    outcome.changed |= static_cast<bool>(status);
    if (outcome.status) outcome.status = status;
  });
  return outcome;
}

Result<Patch> inlineSingleStep(Node& root) {
  const ScanView scan(root);
  const auto hasOneStep = [](const Stacked& input) { return input.sequence->shape()[0].is(1); };
  const auto isTensor = [](const Stacked& output) { return output.element->type().isTensor(); };
  if (!std::ranges::all_of(scan.inputs, hasOneStep) || !std::ranges::all_of(scan.outputs, isTensor))
    return noMatch();
  return unrolled(root, 1);
}

}  // namespace

bool inlineSingleSteps(Graph& graph) {
  return applyRule(graph, "inline-single-step", on<Op::Scan>, inlineSingleStep);
}

Status unrollScans(Graph& graph) {
  return unrollChosen(graph, kMostUnrolledNodes, [](const Node&) { return true; }).status;
}

bool unrollScansIf(Graph& graph, const std::function<bool(const Node&)>& isChosen) {
  return unrollChosen(graph, 4 * kMostShortNodes, isChosen).changed;
}

std::set<const Node*> shortScansOf(const Graph& graph) {
  std::set<const Node*> scans;
  int64_t nodes = 0;
  for (const Node* node : graph.body().nodes()) {
    if (!node->is(Op::Scan)) continue;
    const ScanView scan(*node);
    const Dim length = scan.inputs.front().sequence->shape()[0];
    bool holdsScan = false;
    walk(scan.body, [&](const Node& inner) { holdsScan |= inner.is(Op::Scan); });
    if (!length.isConstant() || length.is(0) || holdsScan) continue;
    scans.insert(node);
    nodes += std::min(length.value(), kMostShortNodes) * (std::ssize(scan.body.nodes()) + 1);
  }
  if (nodes >= kMostShortNodes) scans.clear();
  return scans;
}

}  // namespace cellfuse
