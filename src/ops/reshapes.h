#pragma once

#include "ops/view.h"

namespace cellfuse::op {

template <class Site>
struct Reshape {
  const Site& site;
  auto x() const { return site.operand(0); }
  auto shape() const { return site.operand(1); }
  /// Whether a 0 in the shape is a size. If not, it copies the size of x.
  bool allowsZero() const { return site.attrs().getInt("allowzero") != 0; }
};

template <class Site>
struct Flatten {
  const Site& site;
  /// How many axes go into the result's first.
  int64_t leadingAxes() const {
    const int64_t axis = statedAxisOf(site);
    return axis < 0 ? axis + site.operand(0)->rank() : axis;
  }
};

/// Shape.
template <class Site>
struct ShapeOf {
  const Site& site;
  int64_t start() const { return site.attrs().getInt("start"); }
  int64_t end() const { return site.attrs().getInt("end", INT64_MAX); }
  /// Needs the operand's rank.
  IndexRange axes() const { return sliceRange(site.operand(0)->rank(), start(), end(), 1); }
};

}  // namespace cellfuse::op
