#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// Refuses a branch that cannot run with the inputs' shapes. The model may be sound, as one with a
/// branch for each sample rate is, but a checker or a compiler looks at every branch.
Status checkBranches(const Graph& graph);

}  // namespace cellfuse::onnx_writer
