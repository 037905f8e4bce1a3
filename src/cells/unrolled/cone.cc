#include "cells/unrolled/cone.h"

#include <algorithm>
#include <set>

#include "ops/traits.h"
#include "rewrite/spelled_activation.h"

namespace cellfuse::cells {
namespace {

bool onlyRearranges(const Node& node) {
  return isReshape(node.op()) || node.is(Op::Transpose) || node.is(Op::Concat) ||
         node.is(Op::Split) || node.is(Op::Slice) || node.is(Op::Gather) || node.is(Op::Tile);
}

bool onlyScalesOrShifts(const Node& node) {
  const auto isConstant = [](const Value* operand) { return operand->constant() != nullptr; };
  const bool isArithmetic = node.is(Op::Mul) || node.is(Op::Div) || node.is(Op::Add) ||
                            node.is(Op::Sub) || node.is(Op::Sum);
  return node.is(Op::Neg) || (isArithmetic && node.operandCount() == 2 &&
                              std::ranges::any_of(node.operands(), isConstant));
}

}  // namespace

bool isActivation(const Node& node) {
  return node.is(Op::Clip) || Activation::named(nameOf(node.op())) || spelledActivationOf(node);
}

bool isActivated(Value* value) {
  return std::ranges::any_of(originsOf(value), [](const Value* origin) {
    return origin->producer() && isActivation(*origin->producer());
  });
}

bool isPassedOn(const Value* value) {
  constexpr size_t kMostCopies = 32;
  std::vector copies{value};
  for (size_t next = 0; next < copies.size() && next < kMostCopies; ++next) {
    for (const Use& use : copies[next]->uses()) {
      const Node& user = *use.user;
      if (appliesMatrix(user) || user.is(Op::Mul) || user.is(Op::Yield)) return true;
      if (onlyRearranges(user) || onlyScalesOrShifts(user) || user.is(Op::Where) ||
          user.is(Op::Sub))
        std::ranges::copy(user.results(), std::back_inserter(copies));
    }
  }
  return false;
}

void Cone::Depth::passThrough(const Node& node) {
  const auto isConstant = [](const Value* operand) { return operand && operand->constant(); };
  ++operators;
  products += appliesMatrix(node) ? 1 : 0;
  hasReduction |= isReduction(node.op());
  if (isActivation(node)) {
    ++activations;
    return;
  }
  gatings += isCell(node.op())                                                       ? 2
             : node.is(Op::Mul) && std::ranges::none_of(node.operands(), isConstant) ? 1
                                                                                     : 0;
}

void Cone::Depth::reach(const Depth& other) {
  *this = {std::max(operators, other.operators), std::max(products, other.products),
           std::max(activations, other.activations), std::max(gatings, other.gatings),
           hasReduction || other.hasReduction};
}

bool Cone::Depth::fitsOneStep() const {
  // Layer normalisation multiplies twice, and a peephole puts two of them in a row.
  const int mostGatings = hasReduction ? 6 : 2;
  return products <= 4 && activations <= 4 && gatings <= mostGatings;
}

Cone::Cone(const Region& region, const Values& sources) {
  const auto comesFirst = [](const Node* a, const Node* b) { return a->isBefore(*b); };
  std::set<Node*, decltype(comesFirst)> pending;
  const auto follow = [&](const Value* value) {
    for (const Use& use : value->uses())
      if (use.user->parent() == &region && !use.user->is(Op::Shape)) pending.insert(use.user);
  };
  for (const Value* source : sources) {
    members_[source] = {};
    follow(source);
  }
  // What lies past the step is followed a little way, or a skip connection would lead on for ever.
  constexpr int kMostExcess = 8;
  std::unordered_map<const Value*, int> beyond;
  while (!pending.empty() && nodes.size() < kMostNodes) {
    Node* node = pending.extract(pending.begin()).value();
    Depth depth;
    int excess = 0;
    for (const Value* operand : node->operands()) {
      if (const auto member = members_.find(operand); member != members_.end())
        depth.reach(member->second);
      if (const auto far = beyond.find(operand); far != beyond.end())
        excess = std::max(excess, far->second + 1);
    }
    if (excess == 0) {
      depth.passThrough(*node);
      for (const Value* result : node->results()) members_.emplace(result, depth);
      if (depth.fitsOneStep()) nodes.push_back(node);
      excess = depth.fitsOneStep() ? 0 : 1;
    }
    for (const Value* result : node->results()) {
      if (excess > 0) beyond[result] = excess;
      if (excess < kMostExcess) follow(result);
    }
  }
  isCutOff = !pending.empty();
}

// Those that a select reads come first, because the mask is part of the step.
std::vector<Rows> Cone::results(int64_t width) const {
  const auto isSelected = [](const Rows& rows) {
    return std::ranges::any_of(rows.value->uses(),
                               [](const Use& use) { return use.user->is(Op::Where); });
  };
  std::vector<Rows> found;
  for (const Node* node : nodes)
    for (Value* result : node->results())
      for (const Rows& rows : rowChoices(result))
        if ((result->isUsed() || (isCell(node->op()) && result->index() > 0)) &&
            rows.width() == width && (!onlyRearranges(*node) || isSelected(rows)))
          found.push_back(rows);
  std::ranges::stable_partition(found, isSelected);
  return found;
}

Values originsOf(Value* value) {
  constexpr size_t kMostOrigins = 12;
  Values origins{value};
  for (size_t next = 0; next < origins.size() && origins.size() < kMostOrigins; ++next) {
    const Node* node = origins[next]->producer();
    if (!node || !(onlyRearranges(*node) || onlyScalesOrShifts(*node))) continue;
    for (Value* operand : node->operands())
      if (operand && isFloat(operand->dtype()) &&
          !(onlyScalesOrShifts(*node) && operand->constant()))
        origins.push_back(operand);
  }
  std::ranges::reverse(origins);
  return origins;
}

}  // namespace cellfuse::cells
