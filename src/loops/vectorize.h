#pragma once

#include <vector>

#include "rewrite/builder.h"

// Turns work on one step into work on all steps at once.

namespace cellfuse {

/// An operand of a step's operator, seen from outside the loop.
struct StepOperand {
  Value* value = nullptr;  ///< Null if the operand is absent.
  /// True: one value per step, stacked along a new axis 0. False: the same value at every step.
  bool varies = false;
};

/// Emits what `node` computes for all steps, given at least one operand that varies. Each result
/// has a new axis 0. Only the operator, attributes and types of `node` are read. Gives noMatch() if
/// the operator has no such form; it may have emitted dead nodes by then.
Result<Values> vectorize(Builder& b, const Node& node, const std::vector<StepOperand>& operands);

/// `steps`, which have one type and a known rank, stacked along a new axis 0. Slices of one tensor
/// become that tensor, and equal operators on such slices are vectorized; else it concatenates.
Value* stackSteps(Builder& b, const Values& steps);

/// The same, but null instead of a concatenation.
Value* stackRegularSteps(Builder& b, const Values& steps);

}  // namespace cellfuse
