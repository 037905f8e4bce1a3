#pragma once

#include <optional>

#include "ir/graph.h"

// Where an axis of an operand ends up in an operator's result.

namespace cellfuse::stream {

/// Where the steps lie in a tensor. The axis may hold others too, as in [B*T, F]: its size is
/// outer * length * inner.
struct Place {
  int axis = 0;
  Dim length;
  Dim outer = 1;
  Dim inner = 1;

  static Place along(const Value* value, int axis) { return {axis, value->shape()[axis]}; }
  bool isMerged() const { return !outer.is(1) || !inner.is(1); }
  bool linesUpWith(const Place& other) const {
    return axis == other.axis && outer.sameAs(other.outer) && inner.sameAs(other.inner);
  }
};

/// The axis of `result` on which each position is computed, always in the same way, from only that
/// position on `axis` of the operand. Nothing if there is none, or we do not know.
std::optional<int> axisThrough(const Value* result, int operand, int axis);

/// The same for steps, which are followed through reshapes too.
std::optional<Place> placeThrough(const Value* result, int operand, const Place& place);

/// How a convolution or a pool moves along one axis.
struct Window {
  int64_t reach = 1;  ///< From the first position that it reads to the last, inclusive.
  int64_t stride = 1;
  int64_t before = 0;  ///< The padding.
  int64_t after = 0;
};

/// Nothing unless `axis` is a spatial axis of a Conv, a ConvTranspose or a pool.
std::optional<Window> windowOf(const Node& node, int axis);

/// Where a Pad's or a Slice's lists have the entry for `axis`: -1 if nowhere, nothing if unknown.
std::optional<int> entryFor(const Node& node, int axis);

struct Padding {
  int64_t before;
  int64_t after;
};
/// What a Pad adds to `axis`, if it lists that axis and the amounts are constant.
std::optional<Padding> paddingOf(const Node& pad, int axis);

/// The axes that a reduction works on.
std::optional<Ints> reducedAxes(const Node& node);

/// Whether all positions along `axis` are known to hold the same.
bool isUniformAlong(const Value* value, int axis);

}  // namespace cellfuse::stream
