#pragma once

#include "read/tensorflow/flow/structure.h"

namespace cellfuse::tf {

/// Equal for all vertices that stand for one variable.
std::string variableKey(const Vertex& variable);

/// Points each read of a variable at the last write that runs before it, whose result is the new
/// value. Loops and conditionals that write carry the value like any other. Returns the vertices
/// that stand for the variables that are written, and for their values in and after those.
Vertices orderVariables(FlowGraph& graph, const Structure& structure);

}  // namespace cellfuse::tf
