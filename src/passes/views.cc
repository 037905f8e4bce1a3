#include <algorithm>

#include "ir/control_flow.h"
#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "passes/rules.h"
#include "rewrite/loop_rebuilder.h"

// h.view(x.size(0), -1) has the width 4 * B' / B, if h is [B',4] and x has B rows. A cell needs a
// fixed width, and what reads the view can give it one: a product with 4 rows of weights fails on
// any other, and arithmetic with 4 columns broadcasts it to 4.

namespace cellfuse::passes {
namespace {

// Its value if all its symbols are equal, provided that the file may mean them to be.
std::optional<int64_t> valueAmongNamesakes(const Dim& size) {
  std::optional<Dim> named;
  for (const std::string& name : size.symbols()) {
    const Dim symbol = Dim::symbol(name);
    if (!publicNameOf(symbol)) continue;  // A loop's state, whose rows come from the others.
    if (named && !areNamesakes(*named, symbol)) return std::nullopt;
    named = symbol;
  }
  const auto at = [&](int64_t number) {
    return size.evaluate([&](const std::string&) { return number; });
  };
  if (!named || !isMadeOfSizes(size) || at(1) != at(7) || at(1) != at(1009)) return std::nullopt;
  return at(1);
}

// The argument through which a loop's steps receive this operand of the loop or of its Yield.
const Value* stateFedBy(const Use& use) {
  const Node* loop = use.user->is(Op::Yield) ? use.user->parent()->owner() : use.user;
  if (!loop || (!loop->is(Op::Loop) && !loop->is(Op::Scan))) return nullptr;
  const Value* value = use.user->operand(use.operand);
  for (const Carried& state : statesOf(*loop))
    if (state.initial == value || state.next == value) return state.argument;
  return nullptr;
}

// Whether a product soon fails unless the last axis has this width.
bool meetsWeights(const Value* value, int64_t width, int depth = 4) {
  return depth > 0 && std::ranges::any_of(value->uses(), [&](const Use& use) {
           const Node& user = *use.user;
           if (const Value* state = stateFedBy(use)) return meetsWeights(state, width, depth - 1);
           if (user.parent() != value->region() || user.resultCount() != 1) return false;
           if (user.is(Op::MatMul) || user.is(Op::Gemm)) {
             const Shape& weights = user.operand(1)->shape();
             return use.operand == 0 && !op::Gemm(user).transposesA() && weights.rank() == 2 &&
                    weights[op::Gemm(user).transposesB() ? 1 : 0].is(width);
           }
           const bool joins = user.is(Op::Concat) && axisOf(user) == value->rank() - 1;
           const Dim added = user.result()->shape()[-1] - value->shape()[-1];
           return (joins || isElementwise(user.op())) && added.isConstant() &&
                  meetsWeights(user.result(), width + added.value(), depth - 1);
         });
}

// Whether all that reads it broadcasts the last axis to this width.
bool isOnlyBroadcastTo(const Value* value, int64_t width, int depth = 2) {
  return depth > 0 && value->isUsed() && std::ranges::all_of(value->uses(), [&](const Use& use) {
           if (const Value* state = use.user->is(Op::Yield) ? nullptr : stateFedBy(use))
             return isOnlyBroadcastTo(state, width, depth - 1);
           return isElementwise(use.user->op()) && use.user->result()->shape()[-1].is(width);
         });
}

Result<Patch> fixWidthOfView(Node& root) {
  Value* view = root.result();
  const int last = view->rank() - 1;
  if (last < 1 || view->shape()[last].isConstant() || !root.operand(1)->contents() ||
      !root.operand(1)->contents()->back().is(-1))
    return noMatch();
  const int64_t width = valueAmongNamesakes(view->shape()[last]).value_or(0);
  if (width < 1) return noMatch();
  Patch patch(root);
  if (meetsWeights(view, width)) {
    Value* sizes = patch.shapeFrom({patch.slice(root.operand(1), 0, 0, last), patch.ints({width})});
    patch.replace(view, patch.add(Op::Reshape, {root.operand(0), sizes}, root.attrs()));
  } else if (width > 1 && isOnlyBroadcastTo(view, width)) {
    Value* same = patch.add(Op::Reshape, root.operands(), root.attrs());
    patch.replace(view, patch.add(Op::Expand, {same, patch.ints({width})}));
  } else {
    return noMatch();
  }
  return patch;
}

constexpr Rule kViewRules[] = {{"fix-width-of-view", on<Op::Reshape>, fixWidthOfView}};

}  // namespace

std::span<const Rule> viewRules() { return kViewRules; }

}  // namespace cellfuse::passes
