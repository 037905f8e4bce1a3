#pragma once

#include <vector>

#include "ir/graph.h"

// The interpreter, for constant folding and the numeric check. It never crashes on bad operands:
// mismatched shapes, indices out of range and operators without a kernel give a refusal.

namespace cellfuse {

struct CellSpec;

using Tensors = std::vector<Tensor>;

/// Whether evaluate() has a kernel for `op`.
bool hasKernel(Op op);

/// Runs one operator that has no regions on tensors; a null operand is absent. It refuses to
/// allocate a result of more than `elementLimit` elements.
Result<Tensors> evaluate(Op op, const Attributes& attrs, const std::vector<const Tensor*>& operands,
                         int resultCount = 1, int64_t elementLimit = int64_t{1} << 30);

/// Runs a cell as ir/cell.h defines it, and returns y, h and, for an LSTM, c.
Result<Tensors> evaluateCell(const CellSpec& spec, const Tensor& x, const Tensor* mask,
                             const Tensor* h0, const Tensor* c0);

/// Runs a whole graph whose inputs and outputs are tensors, with control flow, sequences and lists.
Result<Tensors> evaluateGraph(const Graph& graph, const Tensors& inputs);

}  // namespace cellfuse
