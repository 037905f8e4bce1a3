#pragma once

#include <vector>

#include "cellfuse/layer.h"
#include "cells/extras.h"
#include "ir/graph.h"

// Why what is left was not fused.

namespace cellfuse::cells {

/// One layer for each group of a Scan's states that depend on each other.
std::vector<Layer> explainScan(Node& scan, Extras extras);
/// One layer for each unrolled recurrence in `region`, with a node of its first step.
std::vector<std::pair<const Node*, Layer>> explainUnrolled(const Region& region, Extras extras);
/// For an ONNX LSTM, GRU or RNN that is no cell.
Layer explainOnnxCell(const Node& node);

}  // namespace cellfuse::cells
