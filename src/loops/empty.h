#pragma once

#include "rewrite/builder.h"

// Sequences of no steps. A Scan may fail on one, and so may reading its last step. A rewrite whose
// result would not fail must give what the source does.

namespace cellfuse {

/// bool[]: whether `sequence` has a step along `axis`. A constant if its type proves that.
Value* hasSteps(Builder& b, Value* sequence, int axis = 0);

/// `last`, or `first` if `sequence` has no steps.
Value* unlessEmpty(Builder& b, Value* sequence, Value* last, Value* first);

/// Takes every hasSteps() for true whose sequence a layer walks over, or whose last step is read.
/// That holds for a stream, which has begun. Returns whether anything changed.
bool assumeSteps(Graph& graph);

}  // namespace cellfuse
