#pragma once

#include <vector>

#include "cellfuse/layer.h"
#include "ir/graph.h"

// From a simplified graph with raised loops to fused operators. Each function that returns a bool
// says whether it changed anything; simplify the graph after each.

namespace cellfuse {

/// Turns ONNX's LSTM, GRU and RNN nodes with constant weights into cells.
bool liftOnnxCells(Graph& graph);

/// Takes the cells out of the Scans.
bool fuseScans(Graph& graph);

/// Fuses chains of unrolled steps, and lone steps.
bool fuseUnrolled(Graph& graph);

/// Takes reversals, hoisted products and length masks into the cells, and reads last steps from
/// their states.
bool tidyCells(Graph& graph);

/// Treats every mask as true for the first steps of a row, and false after them.
bool assumeRightPadding(Graph& graph);

/// Folds the projections, which ONNX lacks, into the recurrent matrices.
bool foldProjections(Graph& graph);

/// Writes the cells as ONNX's operators, a forward and a backward one as one node where they can
/// be. Returns every recurrent layer of the graph, fused or not, in order.
std::vector<Layer> legalizeCells(Graph& graph);

}  // namespace cellfuse
