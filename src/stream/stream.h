#pragma once

#include <vector>

#include "ir/graph.h"

namespace cellfuse {

/// Makes a graph take its sequences in chunks of any length, with its state as kept ports that
/// start from zeros. It runs on tidied cells; simplify the graph afterwards. Returns warnings, or a
/// refusal that names a layer which cannot be shown to need only the past.
Result<std::vector<Diagnostic>> makeStreaming(Graph& graph);

/// Inputs that line up in time are cut into the same chunks. This gives their lengths one symbol,
/// where they are namesakes that meet in an operator. Returns whether anything changed.
bool uniteLengths(Graph& graph);

/// Whether makeStreaming() would cut the inputs into chunks along just the axes of this size.
bool streamsAlong(const Graph& graph, const Dim& length);

}  // namespace cellfuse
