#pragma once

#include "ir/graph.h"

// Type, shape and contents inference. Every fact is proven, never guessed: passes delete code on
// the strength of it. A size that cannot be expressed gets a symbol made from the value's id, so
// whatever is derived from that value still compares equal.

namespace cellfuse {

/// Sets the types and contents of a node's results from those of its operands. For a node with
/// regions it first infers inside them, in loops to a fixed point. Operands that contradict each
/// other leave the result unknown. A foreign node keeps the types that its reader gave it.
/// Returns whether any result changed.
bool inferNode(Node& node);

/// Infers every node of the graph, and names the unknown sizes of its inputs.
void inferGraph(Graph& graph);

/// Whether `number` holds a symbol of one of the region's own values. It may then differ between
/// two runs of the region.
bool mentionsValuesOf(const Dim& number, const Region& region);

/// The type of `value`, in which the sizes that were named after it are unknown again.
Type typeWithoutOwnSymbols(const Value* value);

/// Whether `number` is known in terms of sizes and step numbers alone, and of no data.
bool isMadeOfSizes(const Dim& number);

}  // namespace cellfuse
