#pragma once

#include <array>

#include "ops/view.h"

namespace cellfuse::op {

template <class Site>
struct DFT {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto length() const { return site.operand(1); }
  auto axisNumber() const { return site.operand(2); }
  bool isInverse() const { return site.attrs().getInt("inverse") != 0; }
  bool isOneSided() const { return site.attrs().getInt("onesided") != 0; }
  std::optional<int> axis() const {
    const Ints named = axisNumber() ? constantInts(axisNumber()).value_or(Ints()) : Ints{-2};
    return named.size() == 1 ? normalizeAxis(named[0], x()->rank()) : std::nullopt;
  }
};

template <class Site>
struct STFT {
  const Site& site;
  auto signal() const { return site.operand(0); }
  auto step() const { return site.operand(1); }
  auto window() const { return site.operand(2); }
  auto frameLength() const { return site.operand(3); }
  bool isOneSided() const { return site.attrs().getInt("onesided", 1) != 0; }
};

/// Blackman's, Hamming's and Hann's: a0 - a1 cos(angle) + a2 cos(2 angle).
template <class Site>
struct CosineWindow {
  const Site& site;
  auto size() const { return site.operand(0); }
  bool isPeriodic() const { return site.attrs().getInt("periodic", 1) != 0; }
  DType dtype() const { return dtypeOf(site.attrs(), "output_datatype", DType::F32); }
  std::array<double, 3> coefficients() const {
    if (site.op() == Op::BlackmanWindow) return {0.42, 0.5, 0.08};
    if (site.op() == Op::HannWindow) return {0.5, 0.5, 0};
    return {site.attrs().getFloat("alpha", 0.54F), site.attrs().getFloat("beta", 0.46F), 0};
  }
};

}  // namespace cellfuse::op
