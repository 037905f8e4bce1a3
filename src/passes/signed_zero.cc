#include "passes/rules.h"

#include <algorithm>

#include "ops/query.h"
#include "ops/traits.h"

namespace cellfuse::passes {
namespace {

bool readsSign(const Use& use) {
  const Node& user = *use.user;
  if (user.is(Op::Pow)) return use.operand == 0 && !(constantScalar(user.operand(1)) >= 0.0);
  return user.is(Op::Reciprocal) || user.is(Op::BitCast) || (user.is(Op::Div) && use.operand == 1);
}

// Whether a zero's sign can reach the node's results.
bool passesSignOn(const Node& node) {
  using enum Op;
  const Op op = node.op();
  if (node.resultCount() == 0 || !isFloat(node.result()->dtype())) return false;
  if (op == Add || op == Sub || op == Sum) {
    const auto isOffset = [](const Value* term) { return splatOf(term).value_or(0) != 0; };
    return std::ranges::none_of(node.operands(), isOffset);
  }
  if (op == Abs || op == Cos || op == Cosh || op == Exp || op == HardSigmoid || op == Log ||
      op == Sigmoid || op == Softplus)
    return false;
  return isElementwise(op) || isReshape(op) || op == Concat || op == Expand || op == Flip ||
         op == Gather || op == Pad || op == Slice || op == Split || op == Tile || op == Transpose;
}

}  // namespace

bool showsSignOfZero(const Value* value) {
  constexpr size_t kMostValues = 64;
  if (!isFloat(value->dtype())) return false;
  std::vector<const Value*> reached{value};
  for (size_t next = 0; next < reached.size() && next < kMostValues; ++next) {
    for (const Use& use : reached[next]->uses()) {
      if (readsSign(use)) return true;
      if (!passesSignOn(*use.user)) continue;
      for (const Value* result : use.user->results())
        if (reached.size() < kMostValues && std::ranges::count(reached, result) == 0)
          reached.push_back(result);
    }
  }
  return false;
}

}  // namespace cellfuse::passes
