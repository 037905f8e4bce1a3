#pragma once

#include "rewrite/patch.h"

namespace cellfuse::cells {

/// Takes an affine map in front of a cell into its input matrix, where that saves work: a product
/// that the source hoisted out of its loop, or several multiples of one input side by side.
Result<Patch> absorbInputMap(Node& root);
/// The same, but the product's operand keeps its scales and offsets.
Result<Patch> absorbInputProduct(Node& root);

}  // namespace cellfuse::cells
