#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// Spells in older operators what `opset` lacks and they can say, turns cf.Flip into Slice, and
/// uses wider types or simpler operators where ONNX or ONNX Runtime lacks a node's own.
void lowerForOpset(Graph& graph, int64_t opset);

}  // namespace cellfuse::onnx_writer
