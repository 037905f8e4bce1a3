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

/// Turns the Scans that ONNX's cannot run, whose states are lists or may change shape, into Loops.
void lowerIrregularScans(Graph& graph);

/// The same for every Scan.
void lowerAllScans(Graph& graph);

/// Turns lists and sequences into tensors with one more axis, where their entries share a shape.
void lowerListsToTensors(Graph& graph);

/// Rewrites the cf.List operators that are left into ONNX's sequence operators.
void lowerLists(Graph& graph);

}  // namespace cellfuse
