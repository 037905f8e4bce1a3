#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/stream_layout.h"
#include "stream/request.h"

namespace cellfuse {

/// Makes a graph take its sequences in chunks, with its state as kept ports that start from zeros.
/// It runs on tidied cells; simplify the graph afterwards. A refusal names a layer which cannot be
/// shown to need only the past and a few steps ahead.
Result<StreamLayout> makeStreaming(Graph& graph, const StreamRequest& request,
                                   std::vector<Diagnostic>& warnings);

/// Rewrites step numbers, tables and guarded loops in the forms that makeStreaming() follows.
bool respellForChunks(Graph& graph, const StreamRequest& request);

/// Inputs that line up in time are cut into the same chunks. This gives their lengths one symbol,
/// where they are namesakes that meet in an operator. Returns whether anything changed.
bool uniteLengths(Graph& graph, const StreamRequest& request);

/// Whether makeStreaming() would cut the inputs into chunks, and along just the axes of `length`,
/// if that is known.
bool canStream(Graph& graph, const StreamRequest& request, const Dim& length = {});

}  // namespace cellfuse
