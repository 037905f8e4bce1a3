#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// The operators that draw from a normal, a uniform or a Bernoulli distribution.
template <class Site>
struct Random {
  const Site& site;
  auto like() const { return site.operand(0); }
  Ints shape() const { return site.attrs().getInts("shape"); }
  float mean() const { return site.attrs().getFloat("mean"); }
  float scale() const { return site.attrs().getFloat("scale", 1); }
  float low() const { return site.attrs().getFloat("low"); }
  float high() const { return site.attrs().getFloat("high", 1); }
  std::optional<float> seed() const { return floatOf(site.attrs(), "seed"); }
  DType dtype() const {
    return dtypeOf(site.attrs(), "dtype", like() ? like()->dtype() : DType::F32);
  }
};

template <class Site>
struct Dropout {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto ratio() const { return site.operand(1); }
  auto training() const { return site.operand(2); }
  bool mayTrain() const { return training() && constantInts(training()) != Ints{0}; }
};

}  // namespace cellfuse::op
