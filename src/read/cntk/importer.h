#pragma once

#include "read/cntk/recurrence.h"

namespace cellfuse::cntk {

/// Appends to the graph what computes `wanted`. `flows` holds the inputs, and gains the rest.
void importVariables(Graph& graph, const Variables& wanted, FlowMap& flows);

}  // namespace cellfuse::cntk
