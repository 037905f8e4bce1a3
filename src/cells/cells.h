#pragma once

#include <functional>
#include <vector>

#include "cellfuse/layer.h"
#include "cells/target.h"
#include "ir/graph.h"

// From a simplified graph with raised loops to fused operators. Each function that returns a bool
// says whether it changed anything; simplify the graph after each.

namespace cellfuse {

/// Turns ONNX's LSTM, GRU and RNN nodes with constant weights into cells.
bool liftOnnxCells(Graph& graph);

/// Rewrites those with `layout` or `input_forget` without, for a target that cannot pass them
/// through.
bool spellOutOnnxCells(Graph& graph);

/// Takes the cells out of the Scans.
bool fuseScans(Graph& graph, Extras extras);

/// Is told the name of a cell to come, its number of steps, and their nodes.
using StepsObserver = std::function<void(const Location&, size_t, const std::vector<Node*>&)>;

/// Fuses chains of unrolled steps, and lone steps.
bool fuseUnrolled(Graph& graph, Extras extras, const StepsObserver& observer = {});

/// What becomes of a constant scale or offset in front of a cell. A runtime that rounds a cell's
/// input to bytes has one range for all features, and needs them normalised.
enum class InputScales : uint8_t { Fold, Keep };

/// Takes reversals, hoisted products and length masks into the cells, and reads last steps from
/// their states.
bool tidyCells(Graph& graph, InputScales scales);

/// Gives the operands of each cell and cf.Hold one batch, where one of them may have a single row.
bool spreadOverBatches(Graph& graph);

/// Makes ONNX's operators hand their initial states back when they get no steps.
bool keepStatesOverEmptyChunks(Graph& graph, bool isStream);

/// Treats every mask as true for the first steps of a row, and false after them.
bool assumeRightPadding(Graph& graph);

/// Folds the projections into the recurrent matrices, where only that keeps the target from fusing.
bool foldProjections(Graph& graph, const CellTarget& target);

/// Packs the valid steps once for all the stacked cells under one mask.
bool sharePackings(Graph& graph, const CellTarget& target);

/// Writes the cells as the target's operators, a forward and a backward one together where they can
/// be, and the others as Scans. Returns every recurrent layer of the graph, fused or not, in order.
std::vector<Layer> legalizeCells(Graph& graph, const CellTarget& target);

/// Writes as Scans the cf.Holds that are left where the target cannot pack.
void scanInsteadOfHolds(Graph& graph);

}  // namespace cellfuse
