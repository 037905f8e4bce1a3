#pragma once

#include "ir/graph.h"

namespace cellfuse {

/// Gives the inputs' axes of size `old` the size `kept`. Returns whether there were any.
bool replaceSizeInInputs(Graph& graph, const Dim& old, const Dim& kept);

/// Gives two sizes of the inputs one symbol if they are namesakes (ir/size_names.h) and an operator
/// that always runs would fail unless they were equal. The graph must be inferred, and is again.
void uniteEqualSizes(Graph& graph);

}  // namespace cellfuse
