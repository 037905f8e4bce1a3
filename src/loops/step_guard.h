#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

// Selects that let some rows of a batch skip a step.

namespace cellfuse {

/// The condition of a Where, traced back to one flag per row.
struct RowFlag {
  /// bool, with at most one axis that is not 1: the rows.
  Value* source = nullptr;
  bool negated = false;
  /// The axis of the Where's result along which the flag varies; -1 if it has one element.
  int rowAxis = -1;
};

/// Looks through Not, casts, unit axes and broadcasts (Expand, Tile) in a Where's condition.
std::optional<RowFlag> rowFlagOf(const Node& where);

/// A flag that is `step + offset < lengths`, or its negation.
struct LengthTest {
  /// An integer of one element, with casts and unit axes stripped.
  Value* step = nullptr;
  int64_t offset = 0;
  /// Integers, one per row (or one for all), with casts and unit axes stripped.
  Value* lengths = nullptr;
  bool negated = false;
};

/// Reads a comparison of any direction in which `isStep` accepts one side.
std::optional<LengthTest> lengthTestOf(const RowFlag& flag,
                                       const std::function<bool(Value*)>& isStep);

}  // namespace cellfuse
