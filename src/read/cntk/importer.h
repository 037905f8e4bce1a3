#pragma once

#include "read/cntk/flow.h"
#include "read/cntk/schedule.h"

namespace cellfuse::cntk {

/// What each source variable has become.
using FlowMap = std::unordered_map<const Variable*, Flow>;

/// Turns a cycle through PastValue or FutureValue into a Scan whose states are the delays. `flows`
/// holds all that the cycle reads, and gains those of its results that are `wanted`.
void lowerRecurrence(Builder& b, const Functions& cycle, const VariableSet& wanted, FlowMap& flows);

/// Appends to the graph what computes `wanted`. `flows` holds the inputs, and gains the rest.
void importVariables(Graph& graph, const Variables& wanted, FlowMap& flows);

}  // namespace cellfuse::cntk
