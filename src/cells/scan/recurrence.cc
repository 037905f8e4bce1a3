#include "cells/scan/recurrence.h"

#include <algorithm>
#include <unordered_map>

#include "ir/walk.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "rewrite/spelled_activation.h"

namespace cellfuse::cells {
namespace {

// An unknown operator may be anything, so it counts.
bool learnsOrGates(const Node& node) {
  if (has(node.op(), kWeighted) || node.is(Op::Foreign)) return true;
  if (has(node.op(), kActivation)) return isFloat(node.result()->dtype());
  if (node.is(Op::Mul))
    return isFloat(node.result()->dtype()) && !constantScalar(node.operand(0)) &&
           !constantScalar(node.operand(1));
  const std::optional<SpelledActivation> spelled = spelledActivationOf(node);
  return spelled && spelled->op != Op::Clip;
}

bool holdsWhatLearnsOrGates(const Node& node) {
  bool found = learnsOrGates(node);
  for (const auto& region : node.regions())
    walk(*region, [&](const Node& inner) { found = found || learnsOrGates(inner); });
  return found;
}

}  // namespace

bool isRecurrentIn(const Region& body, const std::vector<Carried>& states, const Carried& state) {
  std::unordered_multimap<const Value*, const Value*> becomes;
  for (const Carried& carried : states) becomes.emplace(carried.next, carried.argument);
  // Each value is met at most twice: before such an operator was passed, and after.
  std::unordered_set<const Value*> seen[2];
  std::vector<std::pair<const Value*, bool>> pending{{state.argument, false}};
  while (!pending.empty()) {
    const auto [value, hasPassed] = pending.back();
    pending.pop_back();
    if (hasPassed && value == state.argument) return true;
    if (!seen[hasPassed ? 1 : 0].insert(value).second) continue;
    for (auto [next, end] = becomes.equal_range(value); next != end; ++next)
      pending.emplace_back(next->second, hasPassed);
    for (const Use& use : value->uses()) {
      const Node* user = ancestorIn(*use.user, body);
      if (!user || user->is(Op::Shape) || user->is(Op::Size)) continue;
      const bool passes = hasPassed || holdsWhatLearnsOrGates(*user);
      for (const Value* result : user->results()) pending.emplace_back(result, passes);
    }
  }
  return false;
}

bool isRecurrentLoop(const Node& loop) {
  const LoopView view(loop);
  return std::ranges::any_of(view.states, [&](const Carried& state) {
    return isRecurrentIn(view.body, view.states, state);
  });
}

}  // namespace cellfuse::cells
