#pragma once

#include "ir/cell.h"
#include "quantize/weights.h"

// What quantising one layer costs: the largest difference from the float layer, as a share of that
// layer's largest output. Inputs are uniform in [-1, 1], and are rounded as the runtime rounds
// them.

namespace cellfuse::quantize {

Result<double> lstmError(const CellSpec& spec, const Int8Rows& w, const Int8Rows& r);
double productError(const Tensor& rows, const Int8Rows& quantized);
double lookupError(const Tensor& rows, const Int8Rows& quantized);

}  // namespace cellfuse::quantize
