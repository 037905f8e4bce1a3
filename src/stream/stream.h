#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace cellfuse {

inline constexpr std::string_view kStateInputPrefix = "state_in_";

/// Makes a graph take its sequences in chunks of any length, with its state as the further ports
/// state_in_N and state_out_N. It runs on tidied cells; simplify the graph afterwards. Returns
/// warnings, or a refusal that names a layer which cannot be shown to need only the past.
Result<std::vector<Diagnostic>> makeStreaming(Graph& graph);

/// Whether makeStreaming() would cut the inputs into chunks along just the axes of this size.
bool streamsAlong(const Graph& graph, const Dim& length);

}  // namespace cellfuse
