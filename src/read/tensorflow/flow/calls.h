#pragma once

#include "read/tensorflow/flow/flow_graph.h"

namespace cellfuse::tf {

/// Inlines the calls that `roots` need, and spells their While, If and Case in TF1's primitives.
/// Each such vertex becomes an IdentityN of its results, or else gets a defect.
void expandCalls(FlowGraph& graph, const Vertices& roots);

/// The operators that expandCalls() removes.
Strings callOps();

}  // namespace cellfuse::tf
