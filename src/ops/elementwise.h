#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// The parameters of the activations that have any.
template <class Site>
struct Activation {
  const Site& site;
  float alpha() const {
    const Op op = site.op();
    return site.attrs().getFloat("alpha", op == Op::LeakyRelu     ? 0.01F
                                          : op == Op::HardSigmoid ? 0.2F
                                          : op == Op::Selu        ? 1.67326319F
                                                                  : 1);
  }
  float beta() const { return site.attrs().getFloat("beta", 0.5F); }
  float gamma() const { return site.attrs().getFloat("gamma", 1.05070102F); }
  /// Of Gelu.
  bool usesTanh() const { return site.attrs().getString("approximate") == "tanh"; }
};

template <class Site>
struct Shrink {
  const Site& site;
  float limit() const { return site.attrs().getFloat("lambd", 0.5F); }
  float bias() const { return site.attrs().getFloat("bias"); }
};

template <class Site>
struct Clip {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto low() const { return site.operand(1); }
  auto high() const { return site.operand(2); }
};

template <class Site>
struct Where {
  const Site& site;
  auto condition() const { return site.operand(0); }
  auto ifTrue() const { return site.operand(1); }
  auto ifFalse() const { return site.operand(2); }
};

template <class Site>
struct Cast {
  const Site& site;
  DType to() const { return dtypeOf(site.attrs(), "to", DType::Unknown); }
};

template <class Site>
struct Mod {
  const Site& site;
  bool hasSignOfDividend() const { return site.attrs().getInt("fmod") != 0; }
};

template <class Site>
struct IsInf {
  const Site& site;
  bool detectsPositive() const { return site.attrs().getInt("detect_positive", 1) != 0; }
  bool detectsNegative() const { return site.attrs().getInt("detect_negative", 1) != 0; }
};

template <class Site>
struct BitShift {
  const Site& site;
  bool goesLeft() const { return site.attrs().getString("direction") == "LEFT"; }
};

}  // namespace cellfuse::op
