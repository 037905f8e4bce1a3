#pragma once

#include "cellfuse/report.h"
#include "ir/graph.h"

namespace cellfuse {

/// Adds the graph's kept states to the report. With `asPorts`, they become ports of the result.
Status reportStates(Graph& graph, bool asPorts, Report& report);

/// Fills in the inputs and outputs that callers of the result see.
void reportInterface(const Graph& graph, Report& report);

}  // namespace cellfuse
