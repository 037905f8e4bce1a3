#pragma once

#include "ir/graph.h"

// From the states that a source keeps between calls (ir/kept_state.h) to those of the result.

namespace cellfuse {

/// Drops the states that no output depends on, and makes constants of those that never change.
bool dropIdleStates(Graph& graph);

/// Names each state after the recurrent layer that computes it, if one does.
void nameKeepersAfterLayers(Graph& graph);

/// Makes all zeros the start of every state that belongs to this graph alone. Refuses a state
/// whose type is not the same at every call. Simplify the graph afterwards.
Status startFromZeros(Graph& graph);

/// Makes the states ordinary ports, state_in_N and state_out_N. Refuses if the names are taken.
Status exposeKeptStates(Graph& graph);

}  // namespace cellfuse
