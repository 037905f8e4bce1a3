#include "cells/describe.h"

#include <algorithm>

namespace cellfuse::cells {
namespace {

// Of a tensor whose rows are the gates i o u, and n unless it holds peepholes.
bool negatesInputGate(const Tensor& weights, int gateCount) {
  const int64_t each = weights.size() / gateCount;
  for (int64_t i = 0; i < each; ++i)
    if (weights.doubleAt(2 * each + i) != -weights.doubleAt(i)) return false;
  return true;
}

// 1 - f(a) is f(-a), so a forget gate of 1 - i has the input gate's weights, negated.
bool hasCoupledGates(const CellSpec& spec) {
  if (spec.kind != CellKind::Lstm || spec.layerNorm) return false;
  const Activation& gate = spec.activations.front();
  const bool isSymmetric = gate.kind == Activation::Kind::Sigmoid ||
                           (gate.kind == Activation::Kind::HardSigmoid && gate.beta == 0.5F);
  return isSymmetric && negatesInputGate(spec.r, 4) && negatesInputGate(spec.w, 4) &&
         (!spec.bias || negatesInputGate(*spec.bias, 4)) &&
         (!spec.peepholes || negatesInputGate(*spec.peepholes, 3));
}

}  // namespace

std::vector<ActivationInfo> infosOf(const std::vector<Activation>& activations) {
  std::vector<ActivationInfo> infos;
  infos.reserve(activations.size());
  for (const Activation& f : activations) infos.push_back({std::string(f.name()), f.alpha, f.beta});
  return infos;
}

CellInfo infoOf(const CellSpec& spec, const Location& name) {
  return {.name = name,
          .activations = infosOf(spec.activations),
          .isReversed = spec.reverse,
          .hasBias = spec.bias || spec.recurrentBias,
          .hasPeepholes = spec.peepholes.has_value(),
          .hasCoupledGates = hasCoupledGates(spec),
          .resetsAfter = spec.resetAfter,
          .hasLayerNorm = spec.layerNorm.has_value(),
          .projectionSize = spec.projection ? spec.outputSize() : 0,
          .hasProjectionBias = spec.projectionBias.has_value(),
          .clip = spec.clip,
          .cellClip = spec.cellClip,
          .projectionClip = spec.projectionClip};
}

}  // namespace cellfuse::cells
