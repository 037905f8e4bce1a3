#pragma once

#include "ir/graph.h"

namespace cellfuse {

/// One round of the rules that raise Loops to tidy Scans. Alternate it with simplify() until
/// neither changes anything. Returns whether anything changed.
bool raiseLoops(Graph& graph);

/// Moves the work that needs no state out of the Scans, dissolves those left without state, and
/// vectorizes stacks of equal operators on the slices of a cell's output. Runs after cells are
/// fused. Returns whether anything changed.
bool hoistStatelessWork(Graph& graph);

/// Why a Loop that raiseLoops() left is not a Scan.
Diagnostic explainLoop(const Node& loop);

/// Rewrites the cf.List operators that are left into ONNX's sequence operators.
Status lowerLists(Graph& graph);

}  // namespace cellfuse
