#pragma once

#include "cells/algebra/expr.h"

namespace cellfuse::cells {

/// scale * (sum - mean(sum)) / sqrt(variance(sum) + CellSpec::kLayerNormEpsilon) + bias
struct LayerNorm {
  Coefficients scale;
  Coefficients bias;
};

struct Normalized {
  Expr sum;
  std::optional<LayerNorm> norm;
};

/// `argument` as a layer normalisation over all its columns, or else as it is. Another epsilon
/// becomes a scale on the sum.
Normalized withoutLayerNorm(Atoms& atoms, const Expr& argument);

/// Refuses a normalisation that no fused operator has. Only an LSTM's gates, each of `gateWidth`
/// columns, can have one.
Status checkNorms(const Expr& expr, std::optional<int64_t> gateWidth = std::nullopt);

}  // namespace cellfuse::cells
