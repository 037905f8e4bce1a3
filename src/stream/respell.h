#pragma once

#include "ir/graph.h"

namespace cellfuse::stream {

/// Rewrites delays and step numbers in the forms that the plan follows. A sequence that is shorter
/// than a delay keeps its length afterwards.
void respellForChunks(Graph& graph);

}  // namespace cellfuse::stream
