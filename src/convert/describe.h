#pragma once

#include "cellfuse/report.h"
#include "ir/graph.h"

// `interface` has the types of all inputs, and then of all outputs.

namespace cellfuse {

/// Adds the graph's kept states to the report. With `asPorts`, they become ports of the result.
Status reportStates(Graph& graph, const std::vector<Type>& interface, bool asPorts, Report& report);

/// Fills in the inputs and outputs that callers of the result see.
void reportInterface(const Graph& graph, const std::vector<Type>& interface, Report& report);

}  // namespace cellfuse
