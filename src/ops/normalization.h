#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// The batch, group, instance, layer and RMS normalisations.
template <class Site>
struct Normalization {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto scale() const { return site.operand(1); }
  auto bias() const { return site.operand(2); }
  float epsilon() const { return site.attrs().getFloat("epsilon", 1e-5F); }
  // Of BatchNormalization.
  auto mean() const { return site.operand(3); }
  auto variance() const { return site.operand(4); }
  bool isTraining() const { return site.attrs().getInt("training_mode") != 0; }
  float momentum() const { return site.attrs().getFloat("momentum", 0.9F); }
  // Of LayerNormalization.
  DType typeOfMoments() const { return dtypeOf(site.attrs(), "stash_type", DType::F32); }
  // Of GroupNormalization.
  int64_t groups() const { return site.attrs().getInt("num_groups"); }
};

template <class Site>
struct MeanVarianceNormalization {
  const Site& site;
  float epsilon() const { return site.attrs().getFloat("epsilon", 1e-9F); }
  Ints axes() const {
    return site.attrs().has("axes") ? site.attrs().getInts("axes") : Ints{0, 2, 3};
  }
};

/// LpNormalization, LpPool and GlobalLpPool.
template <class Site>
struct Norm {
  const Site& site;
  int64_t order() const { return site.attrs().getInt("p", 2); }
};

template <class Site>
struct LRN {
  const Site& site;
  int64_t size() const { return site.attrs().getInt("size"); }
  float alpha() const { return site.attrs().getFloat("alpha", 1e-4F); }
  float beta() const { return site.attrs().getFloat("beta", 0.75F); }
  float bias() const { return site.attrs().getFloat("bias", 1); }
};

}  // namespace cellfuse::op
