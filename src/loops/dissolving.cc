// What keeps a Scan alive once its cells have left it, although its steps are independent.

#include <algorithm>

#include "ir/walk.h"
#include "loops/rules.h"
#include "loops/step_guard.h"
#include "ops/query.h"
#include "ops/view.h"
#include "rewrite/loop_rebuilder.h"
#include "rewrite/padding.h"

namespace cellfuse::loops {
namespace {

Value* stepCountOf(Builder& b, const Node& scan) { return b.sizeOf(scan.operands().back(), 0); }

// Dropout draws its masks for all steps at once. They are as independent as before.
Result<Patch> drawForAllSteps(Node& root) {
  const ScanView scan(root);
  std::vector<Node*> draws = nodesBehind(scan.body.results(), scan.body);
  std::erase_if(draws, [&](const Node* node) {
    return (!node->is(Op::RandomUniformLike) && !node->is(Op::RandomNormalLike)) ||
           node->result()->rank() < 0 || isDefinedIn(node->operand(0), scan.body);
  });
  if (!scan.states.empty() || draws.empty()) return noMatch();
  Patch patch(root);
  LoopRebuilder loop(patch, root);
  for (const Node* draw : draws) {
    patch.setLoc(draw->loc());
    Value* like = patch.repeat(draw->operand(0), stepCountOf(patch, root));
    loop.bind(draw->result(), loop.addInput(patch.add(draw->op(), {like}, draw->attrs())));
  }
  loop.finishAndReplace(patch);
  return patch;
}

// A decoder fetches each input one step early, and carries it. Such states are a sequence that is
// shifted by one step.
Result<Patch> shiftInsteadOfStates(Node& root) {
  const ScanView scan(root);
  const Dependence needsState = dependenceOn(scan.states, scan.body);
  const auto isFetched = [&](const Carried& state) {
    return !needsState(state.next) && haveSameShape(state.initial, state.next) &&
           isFloat(state.next->dtype());
  };
  const auto hasLoop = [](const Node* node) { return node->is(Op::Loop) || node->is(Op::Scan); };
  if (scan.states.empty() || !std::ranges::all_of(scan.states, isFetched) ||
      !isDeterministic(root) || std::ranges::any_of(scan.body.nodes(), hasLoop))
    return noMatch();
  Patch patch(root);
  LoopRebuilder before(patch, root);
  for (const Carried& state : scan.states) before.askForStack(before.copy(state.next));
  const Values fetched = before.finish();

  LoopRebuilder after(patch, root);
  Values handled;
  for (size_t i = 0; i < fetched.size(); ++i) {
    const Carried& state = scan.states[i];
    Value* all = patch.concat({patch.unsqueeze(state.initial, {0}), fetched[i]}, 0);
    after.bind(state.argument, after.addInput(patch.slice(all, 0, 0, -1)));
    patch.replace(handled.emplace_back(state.last), patch.pick(all, 0, -1));
  }
  after.finishAndReplace(patch, handled);
  return patch;
}

// x, or one entry of zeros if it has none along `axis`, so that entry 0 can always be read.
Value* withFirstEntry(Builder& b, Value* x, int axis, const Node& scan) {
  const Dim size = x->shape()[axis];
  if (provenAtMost(1, size) || provenAtMost(scan.operands().back()->shape()[0], size)) return x;
  Value* isEmpty = b.add(Op::Equal, {b.sizeOf(x, axis), b.intScalar(0)});
  return paddedAt(b, PaddedEnd::Back, x, axis, b.cast(isEmpty, DType::I64));
}

// In a Scan without states:  If(c) { x[i] } else { y }  =>  Where(c, x[Where(c, i, 0)], y)
Result<Patch> selectInsteadOfGuardedRead(Node& root) {
  const Node* scan = root.parent()->owner();
  if (!scan || !scan->is(Op::Scan) || stateCountOf(*scan) > 0) return noMatch();
  const auto isRead = [&](const Node* node) {
    return node->is(Op::Cast) || (node->is(Op::Gather) && node->operand(1)->rank() == 0 &&
                                  axisOf(*node) && !isDefinedIn(node->operand(0), *root.parent()) &&
                                  !node->operand(0)->shape().elementCount().is(0));
  };
  for (const auto& branch : root.regions())
    if (!std::ranges::all_of(branch->nodes(), isRead)) return noMatch();

  Patch patch(root);
  Value* condition = patch.reshape(root.operand(0), {});
  ValueMap map;
  for (const int branch : {0, 1})
    for (const Node* node : root.region(branch).nodes()) {
      Values operands = map(node->operands());
      if (node->is(Op::Gather)) {
        operands[0] = withFirstEntry(patch, operands[0], axisOf(*node).value_or(0), *scan);
        Value* first = patch.scalar(operands[1]->dtype(), 0);
        operands[1] = patch.add(Op::Where, branch == 0 ? Values{condition, operands[1], first}
                                                       : Values{condition, first, operands[1]});
      }
      map.set(node->result(), patch.add(node->op(), operands, node->attrs()));
    }
  for (Value* result : root.results()) {
    Value* yes = map(root.region(0).results()[result->index()]);
    Value* no = map(root.region(1).results()[result->index()]);
    if (!haveSameShape(yes, no) || !isFloat(yes->dtype())) return noMatch();
    patch.replace(result, patch.add(Op::Where, {condition, yes, no}));
  }
  return patch;
}

constexpr Rule kDissolvingRules[] = {
    {"draw-for-all-steps", on<Op::Scan>, drawForAllSteps},
    {"shift-instead-of-states", on<Op::Scan>, shiftInsteadOfStates},
    {"select-instead-of-guarded-read", on<Op::If>, selectInsteadOfGuardedRead},
};

}  // namespace

std::span<const Rule> dissolvingRules() { return kDissolvingRules; }

}  // namespace cellfuse::loops
