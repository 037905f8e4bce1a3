#pragma once

#include "ir/cell.h"

// What quantising one layer costs: the largest difference from the float layer, as a share of that
// layer's largest output. Inputs are uniform in [-1, 1], and are rounded as the runtime rounds
// them.

namespace cellfuse::quantize {

double cellError(const CellSpec& exact, const CellSpec& rough);
double productError(const Tensor& exactRows, const Tensor& roughRows);
double lookupError(const Tensor& exactRows, const Tensor& roughRows);

}  // namespace cellfuse::quantize
