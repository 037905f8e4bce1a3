#pragma once

#include <functional>
#include <optional>

#include "ir/control_flow.h"
#include "ir/graph.h"
#include "ir/walk.h"

// Selects that let some rows of a batch skip a step.

namespace cellfuse {

/// A condition, traced back to one flag per row.
struct RowFlag {
  /// bool, with at most one axis that is not 1: the rows.
  Value* source = nullptr;
  bool negated = false;
  /// The axis of the selected tensor along which the flag varies; -1 if it has one element.
  int rowAxis = -1;

  bool operator==(const RowFlag&) const = default;
};

/// Looks through Not, casts, unit axes and broadcasts in a condition for a tensor of `rank` axes.
std::optional<RowFlag> rowFlagOf(Value* condition, int rank);

/// Where(flag, taken, otherwise), whichever way round the source has it.
struct Guard {
  RowFlag flag;
  Value* taken = nullptr;
  Value* otherwise = nullptr;
};

/// Reads `value` as a select in which `isOtherwise` accepts one side.
std::optional<Guard> guardOf(const Value* value, const std::function<bool(Value*)>& isOtherwise);

/// The select that keeps a state as it was.
inline std::optional<Guard> guardOf(const Carried& state) {
  return guardOf(state.next, [&](Value* v) { return v == state.argument; });
}

/// Which values of a loop's body are computed from these states.
Dependence dependenceOn(const std::vector<Carried>& states, const Region& body);

/// low < high + slack, for integers.
struct Inequality {
  Value* low = nullptr;
  Value* high = nullptr;
  int64_t slack = 0;
};

/// Reads a comparison of any direction, or its negation.
std::optional<Inequality> inequalityOf(const Value* condition, bool negated = false);

/// `value` before unit axes and casts from int32 to int64.
Value* plainIntegers(Value* value);

}  // namespace cellfuse
