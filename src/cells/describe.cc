#include "cells/describe.h"

#include "ir/coupled_gates.h"

namespace cellfuse::cells {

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

Diagnostic placed(Diagnostic refusal, const Location& layer, std::string_view targetName) {
  if (refusal.node.empty()) refusal.node = layer;
  if (refusal.reason == Reason::Activation)
    refusal.notes.push_back(fmt::format("so {} cannot run this layer as one operator", targetName));
  return refusal;
}

}  // namespace cellfuse::cells
