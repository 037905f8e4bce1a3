#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// Whether `opset` allows the node's types, and ONNX Runtime has a kernel for them.
bool runsAsItIs(const Node& node, int64_t opset);

/// Replaces the node with one that runs, in types that hold all values of its own, between casts.
/// Returns whether there are such types.
bool widen(Node& node, int64_t opset);

}  // namespace cellfuse::onnx_writer
