#include <algorithm>
#include <unordered_set>

#include "ir/walk.h"
#include "ops/query.h"
#include "passes/rules.h"
#include "rewrite/loop_rebuilder.h"

namespace cellfuse::passes {
namespace {

Result<Patch> takeKnownBranch(Node& root) {
  const std::optional<int64_t> condition = constantInt(root.operand(0));
  if (!condition) return noMatch();
  Patch patch(root);
  ValueMap map;
  patch.replaceResults(root, patch.inlineRegion(root.region(*condition != 0 ? 0 : 1), map));
  return patch;
}

// Drops the results of an If that nobody reads, or that both branches take from one outer value.
Result<Patch> trimIf(Node& root) {
  const auto yielded = [&](int branch, const Value* result) {
    return root.region(branch).results()[result->index()];
  };
  Patch patch(root);
  Values kept;
  for (Value* result : root.results()) {
    if (yielded(0, result) == yielded(1, result)) {
      patch.replace(result, yielded(0, result));
    } else if (result->isUsed()) {
      kept.push_back(result);
    }
  }
  if (kept.size() == root.results().size()) return noMatch();
  const auto trimmed = [&](int branch) {
    std::unique_ptr<Region> region = patch.newRegion();
    Builder b(*region);
    LazyCopier copier(root.region(branch), b);
    Values results;
    for (const Value* result : kept) results.push_back(copier.copy(yielded(branch, result)));
    region->setResults(results);
    return region;
  };
  std::unique_ptr<Region> then = trimmed(0);
  const Node* branch = patch.addIf(root.operand(0), std::move(then), trimmed(1));
  for (size_t i = 0; i < kept.size(); ++i) patch.replace(kept[i], branch->results()[i]);
  return patch;
}

// The values that the used results of a loop, and its condition, are computed from.
std::unordered_set<const Value*> liveValuesOf(const Node& loop) {
  const Region& body = loop.region();
  const std::vector<Carried> states = statesOf(loop);
  const int skipped = loop.is(Op::Loop) ? 1 : 0;
  Values pending(body.results().begin(), body.results().begin() + skipped);
  for (const Value* result : loop.results())
    if (result->isUsed()) pending.push_back(body.results()[result->index() + skipped]);
  std::unordered_set<const Value*> live;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->region() != &body || !live.insert(value).second) continue;
    if (value->producer()) {
      for (Value* input : inputsOf(*value->producer())) pending.push_back(input);
    } else if (auto state = std::ranges::find(states, value, &Carried::argument);
               state != states.end()) {
      pending.push_back(state->next);
    }
  }
  return live;
}

Result<Patch> dropDeadLoopValues(Node& root) {
  const std::unordered_set<const Value*> live = liveValuesOf(root);
  const std::vector<Carried> states = statesOf(root);
  bool isAnyDead = false;
  for (const Value* result : root.results()) {
    const bool isState = result->index() < std::ssize(states);
    isAnyDead |= !result->isUsed() && !(isState && live.contains(states[result->index()].argument));
  }
  if (root.is(Op::Scan) && ScanView(root).inputs.size() > 1)
    for (const Stacked& input : ScanView(root).inputs) isAnyDead |= !live.contains(input.element);
  if (!isAnyDead) return noMatch();
  Patch patch(root);
  LoopRebuilder(patch, root).finishAndReplace(patch);
  return patch;
}

Result<Patch> dropInvariantStates(Node& root) {
  std::vector<Carried> invariant = statesOf(root);
  std::erase_if(invariant, [](const Carried& state) {
    return state.next != state.argument && state.next != state.initial;
  });
  if (invariant.empty()) return noMatch();
  Patch patch(root);
  LoopRebuilder loop(patch, root);
  Values handled;
  for (const Carried& state : invariant) {
    loop.bind(state.argument, state.initial);
    patch.replace(handled.emplace_back(state.last), state.initial);
  }
  loop.finishAndReplace(patch, handled);
  return patch;
}

Result<Patch> mergeEqualStates(Node& root) {
  const std::vector<Carried> states = statesOf(root);
  for (auto second = states.begin(); second != states.end(); ++second) {
    const auto first = std::find_if(states.begin(), second, [&](const Carried& state) {
      return state.initial == second->initial && state.next == second->next;
    });
    if (first == second) continue;
    Patch patch(root);
    LoopRebuilder loop(patch, root);
    loop.bind(second->argument, loop.copy(first->argument));
    const auto last = loop.askFor(first->last);
    patch.replace(second->last, loop.finishAndReplace(patch, {second->last})[last]);
    return patch;
  }
  return noMatch();
}

constexpr Rule kControlFlowRules[] = {
    {"take-known-branch", on<Op::If>, takeKnownBranch},
    {"trim-if", on<Op::If>, trimIf},
    {"drop-invariant-states", on<Op::Loop, Op::Scan>, dropInvariantStates},
    {"drop-dead-loop-values", on<Op::Loop, Op::Scan>, dropDeadLoopValues},
    {"merge-equal-states", on<Op::Loop, Op::Scan>, mergeEqualStates},
};

}  // namespace

std::span<const Rule> controlFlowRules() { return kControlFlowRules; }

}  // namespace cellfuse::passes
