#pragma once

#include "ops/view.h"

namespace cellfuse::op {

/// ReduceSum and the like.
template <class Site>
struct Reduce {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto axisList() const { return site.operand(1); }
  bool keepsAxes() const { return site.attrs().getInt("keepdims", 1) != 0; }
  bool ignoresEmptyList() const { return site.attrs().getInt("noop_with_empty_axes") != 0; }

  /// Those that it works on, counted from the front.
  std::optional<Ints> axes() const {
    const std::optional<Ints> named = axisList() ? constantAxes(axisList(), x()->rank()) : Ints();
    const bool takesAll = named && named->empty() && !ignoresEmptyList();
    return takesAll ? countingFrom(0, x()->rank()) : named;
  }
};

/// ArgMax and ArgMin.
template <class Site>
struct ArgExtreme {
  const Site& site;
  bool keepsAxis() const { return site.attrs().getInt("keepdims", 1) != 0; }
  bool takesLast() const { return site.attrs().getInt("select_last_index") != 0; }
};

template <class Site>
struct TopK {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto count() const { return site.operand(1); }
  bool takesLargest() const { return site.attrs().getInt("largest", 1) != 0; }
};

/// CumSum and CumProd.
template <class Site>
struct Cumulative {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto axisNumber() const { return site.operand(1); }
  bool isExclusive() const { return site.attrs().getInt("exclusive") != 0; }
  bool isReversed() const { return site.attrs().getInt("reverse") != 0; }
  std::optional<Ints> axes() const { return constantAxes(axisNumber(), x()->rank()); }
};

}  // namespace cellfuse::op
