#pragma once

#include "rewrite/driver.h"
#include "stream/request.h"

namespace cellfuse::stream {

/// The rules of respellForChunks().
std::span<const Rule> respellingRules();

/// Where a Reshape cuts a tensor with steps into segments, says that each row has whole ones.
/// Returns whether anything changed.
bool keepSegmentsInRows(Graph& graph, const StreamRequest& request);

/// A loop whose count may be 0 stands in an If. This takes it out if a long input gives it steps,
/// since a stream has no answer before that. Returns whether anything changed.
bool dropGuardsOfLoops(Graph& graph);

}  // namespace cellfuse::stream
