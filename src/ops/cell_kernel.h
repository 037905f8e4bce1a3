#pragma once

#include "ir/cell.h"
#include "ops/kernel.h"

namespace cellfuse::ops {

/// Runs a cell as ir/cell.h defines it, and returns y, h and, for an LSTM, c. An operand of one row
/// is broadcast over the batch. `couplesGates`: the forget gate is 1 less the input gate.
Tensors runCell(const Call& call, const CellSpec& spec, const Tensor& x, const Tensor* mask,
                const Tensor* h0, const Tensor* c0, bool couplesGates = false);

}  // namespace cellfuse::ops
