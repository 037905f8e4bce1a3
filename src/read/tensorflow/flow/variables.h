#pragma once

#include "read/tensorflow/flow/structure.h"

namespace cellfuse::tf {

/// Equal for all vertices that stand for one variable.
std::string variableKey(const Vertex& variable);

/// Points each read of a variable at the last write that runs before it, whose result is the new
/// value. A read whose value depends on a loop or a branch gets a defect. Returns the vertices of
/// the variables that are written.
Vertices orderVariables(const Structure& structure);

}  // namespace cellfuse::tf
