#pragma once

#include "rewrite/patch.h"

// The rules of tidyCells() that take work away from in front of the cells and between them.

namespace cellfuse::cells {

/// On a Transpose: swap(f(swap(y)))  =>  f(y), for an f that works on each row's features.
Result<Patch> stayTimeMajor(Node& root);

/// On a Gather or Slice of the last step: f(y)[-1]  =>  f(y[-1]), where y comes from a cell.
Result<Patch> takeLastStepFirst(Node& root);

/// On a cell: a constant scale or offset of each feature of x goes into the weights.
Result<Patch> foldInputScale(Node& root);

/// Takes an affine map in front of a cell into its input matrix, where that saves work: a product
/// that the source hoisted out of its loop, or several multiples of one input side by side.
Result<Patch> absorbInputMap(Node& root);
/// The same, but the product's operand keeps its scales and offsets.
Result<Patch> absorbInputProduct(Node& root);

}  // namespace cellfuse::cells
