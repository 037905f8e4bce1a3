#include "cells/link.h"

#include <algorithm>

#include "cells/cone.h"
#include "ir/query.h"

namespace cellfuse::cells {
namespace {

using Select = std::pair<Value*, RowFlag>;

// The select between `next` and `old`, or zeros if `old` is null. If `old` is zeros, the output
// has such a select too; the state's is the one that the next step reads.
std::optional<Select> selectAfter(const Rows& next, const Value* old) {
  const auto isOld = [&](Value* v) { return v == old || ((!old || isZeros(old)) && isZeros(v)); };
  std::optional<Select> best;
  for (const Use& use : next.value ? next.value->uses() : std::vector<Use>()) {
    const auto guard = use.user->is(Op::Where) ? guardOf(use.user->result(), isOld) : std::nullopt;
    if (!guard || guard->taken != next.value ||
        (guard->flag.rowAxis >= 0 && guard->flag.rowAxis != next.axes[0]))
      continue;
    Value* select = use.user->result();
    if (select->region() == next.value->region() &&
        Rows{select, next.axes}.oneRow() == next.oneRow() &&
        (!best || select->uses().size() > best->first->uses().size()))
      best = Select(select, guard->flag);
  }
  return best;
}

// A flag, from a select soon after `next`, without which `next` does not matter.
std::optional<RowFlag> flagAfter(const Rows& next) {
  if (!next.value) return std::nullopt;
  for (const Node* node : Cone(*next.value->region(), {next.value}, Extras::Without).nodes) {
    for (int i = 0; i < (node->is(Op::Where) ? 1 : node->is(Op::Mul) ? 2 : 0); ++i) {
      std::optional<RowFlag> flag = rowFlagOf(node->operand(i), node->result()->rank());
      if (!flag || (flag->rowAxis >= 0 && flag->rowAxis != next.axes[0])) continue;
      if (mattersOnlyUnder(next, *flag)) return flag;
      flag->negated ^= true;
      if (mattersOnlyUnder(next, *flag)) return flag;
    }
  }
  return std::nullopt;
}

}  // namespace

Link linkOf(const Step& step, bool isMasked) {
  const std::optional<Select> h = selectAfter(step.hNext, step.h.value);
  std::optional<Select> c = selectAfter(step.cNext, step.c.value);
  if (h && c && c->second != h->second) c.reset();
  Link link{step, step.hNext, step.cNext};
  if (!isMasked && !(h && (c || !step.cNext.value))) return link;
  link.step.flag = h ? h->second : c ? c->second : flagAfter(step.hNext);
  if (!link.step.flag) return link;
  link.hOut.value = h ? h->first : nullptr;
  link.cOut.value = c ? c->first : nullptr;
  return link;
}

std::vector<Node*> nodesOf(const Link& link) {
  const Step& step = link.step;
  const auto isGiven = [&](const Value* value) {
    return value == step.h.value || value == step.c.value || !isFloat(value->dtype()) ||
           splatOf(value) || std::ranges::any_of(step.inputs, [&](const Input& input) {
             return input.rows.value == value;
           });
  };
  return nodesBehind({link.hOut.value, link.cOut.value, step.hNext.value, step.cNext.value},
                     *link.lastNode().parent(), isGiven);
}

}  // namespace cellfuse::cells
