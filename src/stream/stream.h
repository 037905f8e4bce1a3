#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/stream_layout.h"

namespace cellfuse {

/// Makes a graph take its sequences in chunks of any length, with its state as kept ports that
/// start from zeros. It runs on tidied cells; simplify the graph afterwards. A refusal names a
/// layer which cannot be shown to need only the past.
Result<StreamLayout> makeStreaming(Graph& graph, std::vector<Diagnostic>& warnings);

/// Rewrites delays and step numbers in the forms that makeStreaming() follows. A sequence that is
/// shorter than a delay keeps its length afterwards.
bool respellForChunks(Graph& graph);

/// Inputs that line up in time are cut into the same chunks. This gives their lengths one symbol,
/// where they are namesakes that meet in an operator. Returns whether anything changed.
bool uniteLengths(Graph& graph);

/// Whether makeStreaming() would cut the inputs into chunks, and along just the axes of `length`,
/// if that is known.
bool canStream(const Graph& graph, const Dim& length = {});

}  // namespace cellfuse
