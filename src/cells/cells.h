#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"
#include "targets/target.h"

// From a simplified graph with raised loops to fused operators. Each function that returns a bool
// says whether it changed anything; simplify the graph after each.

namespace cellfuse {

/// Turns ONNX's LSTM, GRU and RNN nodes with constant weights into cells.
bool liftOnnxCells(Graph& graph);

/// Rewrites those with `layout` or `input_forget` without, for a target that cannot pass them
/// through.
bool spellOutOnnxCells(Graph& graph);

/// What each direction of such a node computes. Empty unless its weights are float32 constants and
/// all runtimes read it alike.
std::vector<CellSpec> specsOfOnnxCell(const Node& node);

/// Takes the cells out of the Scans, and leaves a Remark on the others.
bool fuseScans(Graph& graph, const targets::Target& target);

/// Is told the name of a cell to come, its number of steps, and their nodes.
using StepsObserver = std::function<void(const Location&, size_t, const std::vector<Node*>&)>;

/// Fuses chains of unrolled steps, and lone steps. Leaves a Remark on the others.
bool fuseUnrolled(Graph& graph, const targets::Target& target, const StepsObserver& observer = {});

/// What becomes of a constant scale or offset in front of a cell. A runtime that rounds a cell's
/// input to bytes has one range for all features, and needs them normalised.
enum class InputScales : uint8_t { Fold, Keep };

/// Takes reversals, hoisted products and length masks into the cells, and reads last steps from
/// their states.
bool tidyCells(Graph& graph, InputScales scales);

/// Gives the operands of each cell and cf.Hold one batch, where one of them may have a single row.
bool spreadOverBatches(Graph& graph);

/// Treats every mask as true for the first steps of a row, and false after them.
bool assumeRightPadding(Graph& graph);

/// Folds the projections into the recurrent matrices, where only that keeps the target from fusing.
bool foldProjections(Graph& graph, const targets::Target& target);

/// Packs the valid steps once for all the stacked cells under one mask.
bool sharePackings(Graph& graph, const targets::Target& target);

/// Drops the clip on an LSTM's cell state where no input of the model can make the state reach it.
bool dropUnreachableCellClips(Graph& graph);

/// Drops it everywhere, which changes the model.
bool dropCellClips(Graph& graph, std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
