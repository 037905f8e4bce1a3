#pragma once

#include <optional>

#include "ir/graph.h"

// The axis map: where each axis of each operand goes. Passes ask it, and never the operator.

namespace cellfuse {

/// Position i of a result reads the positions p of an operand for which p * spread lies among the
/// `reach` places from i * stride - before on. It may read fewer: a dilation skips some, and where
/// SAME's padding depends on an open size, the window covers all that it may be. A pool's ceil_mode
/// may add a last position that `after` does not account for.
struct Window {
  int64_t reach = 1;
  int64_t stride = 1;
  int64_t before = 0;  ///< The padding. It is negative where positions are cut off.
  int64_t after = 0;
  int64_t spread = 1;  ///< Above 1 in a transposed convolution.

  bool operator==(const Window&) const = default;
};

struct AxisPath {
  enum class Kind : uint8_t {
    /// Each position of the result reads the same position here, and all are computed alike. An
    /// open size that is not proven to be the result's may still turn out to be 1, and broadcast.
    Carried,
    /// The axis has the size 1, and every position of the result reads it.
    Broadcast,
    /// Each position of the result reads a window here.
    Windowed,
    /// Any position of the result may read any here, as in a sum, a Softmax or a Flip.
    Mixed,
  };
  static constexpr int kNowhere = -1;

  Kind kind = Kind::Mixed;
  /// The result's axis. One that is mixed may have none.
  int to = kNowhere;
  Window window;

  static AxisPath carried(int64_t to) { return {Kind::Carried, static_cast<int>(to)}; }
  static AxisPath mixed(int64_t to) { return {Kind::Mixed, static_cast<int>(to)}; }
  static AxisPath carriedIf(bool holds, int64_t to) { return holds ? carried(to) : mixed(to); }
  static AxisPath windowed(int to, const Window& window) {
    return window == Window() ? carried(to) : AxisPath{Kind::Windowed, to, window};
  }
  bool is(Kind other) const { return kind == other; }
};

/// Where `axis` of an operand of the node that computes `result` goes. What we do not know is
/// mixed.
AxisPath pathOf(const Value* result, int operand, int axis);

/// The axis of `result` that `axis` of the operand is carried to.
std::optional<int> axisAfter(const Value* result, int operand, int axis);
/// The axis of the operand that is carried to `axis` of `result`.
std::optional<int> axisBefore(const Value* result, int operand, int axis);
/// Whether reordering the positions on `axis` of `result` is the same as reordering those on each
/// operand's axisBefore().
bool treatsPositionsAlike(const Value* result, int axis);

/// Whether all positions along `axis` are known to hold the same.
bool isUniformAlong(const Value* value, int axis);

/// Where a run of positions lies in a tensor. The axis may hold others too, as in [B*T, F]: its
/// size is outer * length * inner.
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

/// As axisAfter(), but also through reshapes that merge and split axes.
std::optional<Place> placeAfter(const Value* result, int operand, const Place& place);

/// How an operator names the axes that it works on, so that they can be renumbered.
struct AxisNaming {
  enum class Kind : uint8_t {
    Fixed,      ///< It cannot work on other axes.
    None,       ///< It names none, and works in any layout.
    Attribute,  ///< The attribute "axis".
    Trailing,   ///< The same, as the first of all the axes up to the last.
    List,       ///< An operand lists them.
    Entries,    ///< An operand has entries for every axis.
  };

  Kind kind = Kind::Fixed;
  /// Of a list or of entries.
  int operand = 1;
  /// The default of the attribute, or the entry for an axis that is left alone.
  int64_t otherwise = 0;
};

const AxisNaming& axisNamingOf(Op op);

}  // namespace cellfuse
