#include "cells/unrolled/anchors.h"

#include <algorithm>

#include "cells/algebra/contraction.h"
#include "cells/unrolled/cone.h"
#include "ops/query.h"

namespace cellfuse::cells {
namespace {

// No state is cut into that many pieces.
bool isSequence(const Value* value) {
  constexpr int kMostPieces = 32;
  int pieces = 0;
  for (const Use& use : value->uses())
    if (has(use.user->op(), kSelects) && (pieces += use.user->resultCount()) > kMostPieces)
      return true;
  return false;
}

// The convolutions of an image network are spared the algebra.
bool mayConvolveState(const Node& conv) {
  const Value* result = conv.result();
  for (int axis = 2; axis < result->rank(); ++axis)
    if (!result->shape()[axis].is(1)) return conv.operand(1)->uses().size() > 1;
  return true;
}

bool mayMultiplyState(const Node& node) {
  if (node.is(Op::Conv)) return mayConvolveState(node);
  return isProduct(node.op()) || (isCell(node.op()) && node.operand(0)->shape()[0].is(1));
}

// A product of two variables. A first state of zeros is one of them, though it is a constant.
bool isGated(const Value* term) {
  const Node* product = term->producer(Op::Mul);
  return product && (!weightsOf(*product) || isZeros(weightsOf(*product)));
}

// A sum with a gated term, as the step before leaves it.
bool isBlend(const Value* value) {
  const Node* sum = value->producer();
  return sum && (sum->is(Op::Add) || sum->is(Op::Sub) || sum->is(Op::Sum)) &&
         std::ranges::any_of(sum->operands(), isGated);
}

// u * h with weights that several steps share, z * h, or z * (n - h).
Values statesScaledBy(const Node& product) {
  if (const Value* weights = weightsOf(product)) {
    Value* scaled = product.operand(product.operand(1) == weights ? 0 : 1);
    // Much else is scaled by one number.
    const bool isLikely = weights->constant()->size() > 1 || isActivated(scaled) || isBlend(scaled);
    return isLikely && weights->uses().size() > 1 ? Values{scaled} : Values();
  }
  Values states;
  for (int side = 0; side < 2; ++side) {
    Value* scaled = product.operand(side);
    Values choices = scaled->producer(Op::Sub) ? scaled->producer()->operands() : Values();
    choices.push_back(scaled);
    std::erase_if(choices, std::not_fn(isBlend));
    if (!choices.empty() && isActivated(product.operand(1 - side)))
      states.insert(states.end(), choices.begin(), choices.end());
  }
  return states;
}

Values operandsReadBy(const Node& anchor) {
  if (isCell(anchor.op())) return {anchor.operand(Cell::kH0)};
  if (anchor.is(Op::Mul)) return statesScaledBy(anchor);
  if (!weightsOf(anchor)) return {};
  return {anchor.operand(weightsOf(anchor) == weightsBehind(anchor.operand(1)) ? 0 : 1)};
}

}  // namespace

const Value* weightsOf(const Node& anchor) {
  if ((!appliesMatrix(anchor) && !anchor.is(Op::Mul)) || anchor.operandCount() < 2) return nullptr;
  // A first state may be an Expand of a constant too.
  for (const int index : {1, 0})
    if (anchor.operand(index)->constant()) return anchor.operand(index);
  if (anchor.is(Op::Mul)) return nullptr;
  const Value* second = weightsBehind(anchor.operand(1));
  return second ? second : weightsBehind(anchor.operand(0));
}

std::vector<Node*> anchorsIn(const Region& region) {
  std::vector<Node*> anchors = region.nodes();
  std::erase_if(anchors, [](const Node* node) {
    return node->is(Op::Mul) ? !isFloat(node->result()->dtype()) || statesScaledBy(*node).empty()
                             : !mayMultiplyState(*node);
  });
  // Zeros say nothing of a state's scale, so a first step is best found from the second.
  std::ranges::stable_partition(anchors, [](const Node* node) {
    return !isZeros(node->operand(0)) && !isZeros(node->operand(1));
  });
  std::ranges::stable_partition(anchors, [](const Node* node) { return !node->is(Op::Mul); });
  return anchors;
}

std::vector<Rows> stateCandidatesOf(const Node& anchor) {
  std::vector<Rows> candidates;
  for (Value* operand : operandsReadBy(anchor))
    for (Value* origin : operand ? originsOf(operand) : Values())
      if (origin == operand || !isSequence(origin))
        std::ranges::copy(rowChoices(origin), std::back_inserter(candidates));
  return candidates;
}

}  // namespace cellfuse::cells
