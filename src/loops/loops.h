#pragma once

#include <functional>
#include <set>

#include "ir/graph.h"

namespace cellfuse {

/// Gives the states of a Scan that a reader has made one shape for all steps. That needs no proof:
/// ONNX's Scan fails if a shape changes, and the other readers' steps treat all rows alike. Call it
/// before raiseLoops(), alternating with simplify(). Returns whether anything changed.
bool spreadStatesOfSourceScans(Graph& graph);

/// One round of the rules that raise Loops to tidy Scans. Alternate it with simplify() until
/// neither changes anything. Returns whether anything changed.
bool raiseLoops(Graph& graph);

/// Moves the work that needs no state out of the Scans, dissolves those left without state, and
/// vectorizes stacks of equal operators on the slices of a cell's output. Runs after cells are
/// fused. Returns whether anything changed.
bool hoistStatelessWork(Graph& graph);

/// Makes one cell on a larger batch of the cells that apply the same weights to the slices of one
/// tensor, side by side or in a Scan. Run it once the cells are tidy. Returns whether anything
/// changed.
bool batchCalls(Graph& graph);

/// Replaces each Scan over one step by that step. Returns whether anything changed.
bool inlineSingleSteps(Graph& graph);

/// Replaces every Scan by its steps. Refuses one whose length is not fixed.
Status unrollScans(Graph& graph);

/// Replaces the Scans that `isChosen` by their steps, where their length is fixed and they make a
/// few thousand nodes at most. Returns whether anything changed.
bool unrollScansIf(Graph& graph, const std::function<bool(const Node&)>& isChosen);

/// The Scans of a fixed length that neither lie in a region nor hold another Scan, if all of them
/// together unroll into a few thousand nodes. Otherwise none.
std::set<const Node*> shortScansOf(const Graph& graph);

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
