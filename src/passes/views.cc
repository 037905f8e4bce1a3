#include <algorithm>

#include "ir/control_flow.h"
#include "ir/query.h"
#include "ir/size_names.h"
#include "passes/rules.h"
#include "shapes/infer.h"

// h.view(x.size(0), -1) has the width 4 * B' / B, if h is [B',4] and x has B rows. Where the file
// calls both sizes B, and what follows needs a fixed width, the reshape can ask for the 4. It then
// fails if the two sizes differ, rather than give other numbers.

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
  for (const Carried& state : loop->is(Op::Loop) ? LoopView(*loop).states : ScanView(*loop).states)
    if (state.initial == value || state.next == value) return state.argument;
  return nullptr;
}

// Whether the last axis soon meets weights, or a tensor of a fixed width.
bool needsFixedWidth(const Value* value, int depth = 4) {
  return depth > 0 && std::ranges::any_of(value->uses(), [&](const Use& use) {
           const Node& user = *use.user;
           if (const Value* state = stateFedBy(use)) return needsFixedWidth(state, depth - 1);
           if (user.is(Op::MatMul) || user.is(Op::Gemm))
             return use.operand == 0 && user.operand(1)->constant();
           if (!isElementwise(user.op()) && !user.is(Op::Concat)) return false;
           return user.result()->shape()[-1].isConstant() ||
                  needsFixedWidth(user.result(), depth - 1);
         });
}

Result<Patch> fixWidthOfView(Node& root) {
  const Value* result = root.result();
  const int last = result->rank() - 1;
  if (last < 1 || result->shape()[last].isConstant() || !root.operand(1)->contents() ||
      !root.operand(1)->contents()->back().is(-1))
    return noMatch();
  const std::optional<int64_t> width = valueAmongNamesakes(result->shape()[last]);
  if (!width || *width < 1 || !needsFixedWidth(result)) return noMatch();
  Patch patch(root);
  Value* target = patch.shapeFrom({patch.slice(root.operand(1), 0, 0, last), patch.ints({*width})});
  patch.replace(root.result(), patch.add(Op::Reshape, {root.operand(0), target}, root.attrs()));
  return patch;
}

constexpr Rule kViewRules[] = {{"fix-width-of-view", on<Op::Reshape>, fixWidthOfView}};

}  // namespace

std::span<const Rule> viewRules() { return kViewRules; }

}  // namespace cellfuse::passes
