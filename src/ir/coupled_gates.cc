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
  return spec.activations.front().kind == Activation::Kind::Sigmoid && mirrors(spec.w, -1) &&
         mirrors(spec.r, -1) && mirrors(spec.bias, -1) && mirrors(spec.peepholes, -1) &&
         mirrors(spec.layerNorm, 1);
}

}  // namespace cellfuse
