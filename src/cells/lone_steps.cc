#include "cells/lone_steps.h"

#include <algorithm>

namespace cellfuse::cells {
namespace {

const Value* weightsOf(const Node& node) {
  if (!isProduct(node.op()) || node.operandCount() < 2) return nullptr;
  const Value* weights = node.operand(node.operand(1)->constant() ? 1 : 0);
  return weights->constant() ? weights : nullptr;
}

// Whether each step but the first has as many nodes as the others.
bool isRegular(const Repetition& layer) {
  std::unordered_map<const Node*, size_t> positions;
  for (const Node* node : layer.nodes) positions.emplace(node, positions.size());
  const auto lengthOf = [&](size_t t) {
    return positions[layer.steps[t + 1].node] - positions[layer.steps[t].node];
  };
  for (size_t t = 2; t + 1 < layer.steps.size(); ++t)
    if (lengthOf(t) != lengthOf(1)) return false;
  return true;
}

}  // namespace

LoneSteps::LoneSteps(const Region& region)
    : layers_(repetitionsIn(region)), loneCounts_(layers_.size()) {
  for (size_t i = 0; i < layers_.size(); ++i)
    for (const Application& step : layers_[i].steps) layerOf_[step.node] = i;
}

void LoneSteps::note(const Node& anchor, const Chain& chain) {
  // The search is slow, so a few steps stand for all that are spelled alike.
  constexpr int kSamples = 3;
  const auto found = layerOf_.find(&anchor);
  if (found == layerOf_.end() || ++loneCounts_[found->second] != kSamples ||
      !isRegular(layers_[found->second]))
    return;
  for (const Node* node : nodesOf(chain.links[0]))
    if (const Value* weights = weightsOf(*node)) settledWeights_.insert(weights);
}

bool LoneSteps::isSettled(const Node& anchor) const {
  return settledWeights_.contains(weightsOf(anchor));
}

bool LoneSteps::isOneOfSeveral(const Chain& chain) const {
  if (chain.links.size() > 1) return false;
  return std::ranges::any_of(nodesOf(chain.links[0]), [&](const Node* node) {
    const auto found = layerOf_.find(node);
    return found != layerOf_.end() && loneCounts_[found->second] > 1;
  });
}

}  // namespace cellfuse::cells
