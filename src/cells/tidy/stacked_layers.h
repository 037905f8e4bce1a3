#pragma once

#include "rewrite/patch.h"

// Rules that take work away from between the cells.

namespace cellfuse::cells {

/// On a Transpose: swap(f(swap(y)))  =>  f(y), for an f that works on each row's features.
Result<Patch> stayTimeMajor(Node& root);

/// On a Gather or Slice of the last step: f(y)[-1]  =>  f(y[-1]), where y comes from a cell.
Result<Patch> takeLastStepFirst(Node& root);

/// On a cell: a constant scale or offset of each feature of x goes into the weights.
Result<Patch> foldInputScale(Node& root);

}  // namespace cellfuse::cells
