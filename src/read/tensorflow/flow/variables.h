#pragma once

#include "read/tensorflow/flow/structure.h"

namespace cellfuse::tf {

/// Equal for all vertices that stand for one variable.
std::string variableKey(const Vertex& variable);

struct WrittenVariable {
  Vertices handles;
  /// What it holds once the outputs are computed.
  Edge last;
};

struct Writes {
  std::vector<WrittenVariable> variables;
  /// The vertices that stand for them, and for their values in and after loops and conditionals.
  Vertices vertices;
};

/// Points each read of a variable at the last write that runs before it, whose result is the new
/// value. Loops and conditionals that write carry the value like any other.
Writes orderVariables(FlowGraph& graph, const Structure& structure);

}  // namespace cellfuse::tf
