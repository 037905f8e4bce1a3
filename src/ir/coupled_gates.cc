#include "ir/coupled_gates.h"

namespace cellfuse {

bool hasCoupledGates(const CellSpec& spec) {
  constexpr int kForgetGate = 2;
  const auto mirrors = [&](const std::optional<Tensor>& all, double sign) {
    const int64_t size = all ? spec.units() * (all->size() / all->dim(0)) : 0;
    for (int64_t i = 0; i < size; ++i)
      if (all->doubleAt(i) != sign * all->doubleAt(kForgetGate * size + i)) return false;
    return true;
  };
  // 1 - f(a) is f(-a), so a forget gate of 1 - i has the input gate's weights, negated.
  const Activation& gate = spec.activations.front();
  const bool isSymmetric = gate.kind == Activation::Kind::Sigmoid ||
                           (gate.kind == Activation::Kind::HardSigmoid && gate.beta == 0.5F);
  return spec.kind == CellKind::Lstm && isSymmetric && mirrors(spec.w, -1) && mirrors(spec.r, -1) &&
         mirrors(spec.bias, -1) && mirrors(spec.peepholes, -1) && mirrors(spec.layerNorm, 1);
}

}  // namespace cellfuse
