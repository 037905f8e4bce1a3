#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// Spells in older operators what `opset` lacks and they can say, turns cf.Flip into Slice, and
/// computes in a wider integer type where ONNX or ONNX Runtime lacks the narrow one.
void lowerForOpset(Graph& graph, int64_t opset);

}  // namespace cellfuse::onnx_writer
