#pragma once

#include "ir/graph.h"

namespace cellfuse {

/// Checks the IR's invariants: every operand dominates its user, use lists mirror operands, regions
/// fit their owners, cells fit their weights, and ports match the body.
Status verify(const Graph& graph);

/// Whether a node has the regions that its operator takes, with as many arguments and results.
bool regionsFit(const Node& node);

}  // namespace cellfuse
