#pragma once

#include <unordered_map>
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

/// The tensors that values have in one run. Constants need no entry.
using Bindings = std::unordered_map<const Value*, Tensor>;

/// Runs a node, with If, Loop and Scan, on what `bindings` holds, and adds its results.
Status evaluateNode(const Node& node, Bindings& bindings);

/// Runs a whole graph in which every value is a tensor.
Result<Tensors> evaluateGraph(const Graph& graph, const Tensors& inputs);

}  // namespace cellfuse
