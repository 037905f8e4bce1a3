#pragma once

#include <vector>

#include "cellfuse/layer.h"
#include "cells/extras.h"
#include "ir/graph.h"

// Why what is left was not fused.

namespace cellfuse::cells {

/// One layer for each group of a Scan's states that depend on each other.
std::vector<Layer> explainScan(Node& scan, Extras extras);

struct UnrolledLayer {
  Layer layer;
  /// The node of each step that applies the recurrent weights, in order.
  std::vector<const Node*> steps;
};

/// The recurrent layers of `region` that are unrolled, or a single step.
std::vector<UnrolledLayer> explainUnrolled(const Region& region, Extras extras);

/// For an ONNX LSTM, GRU or RNN that is no cell.
Layer explainOnnxCell(const Node& node);

}  // namespace cellfuse::cells
