#pragma once

#include "cellfuse/report.h"
#include "ir/graph.h"
#include "ops/stream_layout.h"

// `interface` has the types of all inputs, and then of all outputs.

namespace cellfuse {

/// As it is for a target that has int32 in place of int64.
std::vector<Type> withoutInt64(std::vector<Type> interface);

/// Adds the graph's kept states to the report. With `asPorts`, they become ports of the result.
Status reportStates(Graph& graph, const std::vector<Type>& interface, bool asPorts, Report& report);

/// Fills in the inputs and outputs that callers of the result see.
void reportInterface(const Graph& graph, const std::vector<Type>& interface, Report& report);

/// Tells the report how a stream is fed, and the result's own metadata too. The report must have
/// the states.
void reportStream(Graph& graph, const StreamLayout& layout, Report& report);

}  // namespace cellfuse
