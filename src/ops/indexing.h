#pragma once

#include "ops/view.h"

namespace cellfuse::op {

template <class Site>
struct GatherND {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto indices() const { return site.operand(1); }
  int64_t batchAxes() const { return site.attrs().getInt("batch_dims"); }
};

enum class Combine : uint8_t { Overwrite, Add, Mul, Max, Min, Mean, Other };

/// ScatterElements and ScatterND.
template <class Site>
struct Scatter {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto indices() const { return site.operand(1); }
  auto updates() const { return site.operand(2); }
  Combine combine() const {
    return choiceOf<Combine>(site.attrs(), "reduction",
                             {"none", "add", "mul", "max", "min", "mean"});
  }
};

template <class Site>
struct OneHot {
  const Site& site;
  auto indices() const { return site.operand(0); }
  auto depth() const { return site.operand(1); }
  auto offAndOn() const { return site.operand(2); }
  /// The result's new axis.
  std::optional<int> axis() const {
    return normalizeAxis(statedAxisOf(site), indices()->rank() + 1);
  }
};

template <class Site>
struct Compress {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto condition() const { return site.operand(1); }
  bool flattens() const { return !site.attrs().has("axis"); }
};

template <class Site>
struct Unique {
  const Site& site;
  auto x() const { return site.operand(0); }
  bool flattens() const { return !site.attrs().has("axis"); }
  bool sorts() const { return site.attrs().getInt("sorted", 1) != 0; }
};

template <class Site>
struct Trilu {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto diagonal() const { return site.operand(1); }
  bool keepsUpper() const { return site.attrs().getInt("upper", 1) != 0; }
};

template <class Site>
struct EyeLike {
  const Site& site;
  int64_t diagonal() const { return site.attrs().getInt("k"); }
  DType dtype() const { return dtypeOf(site.attrs(), "dtype", site.operand(0)->dtype()); }
};

template <class Site>
struct Range {
  const Site& site;
  auto start() const { return site.operand(0); }
  auto limit() const { return site.operand(1); }
  auto step() const { return site.operand(2); }
};

template <class Site>
struct ConstantOfShape {
  const Site& site;
  auto shape() const { return site.operand(0); }
  Tensor value() const {
    const Tensor* element = site.attrs().getTensor("value");
    return element ? *element : Tensor::scalar(DType::F32, 0);
  }
};

}  // namespace cellfuse::op
