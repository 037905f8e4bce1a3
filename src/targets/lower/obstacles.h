#pragma once

#include <vector>

#include "ir/graph.h"

namespace cellfuse::lowering {

/// Says of each kind of node that a target cannot write what about it is in the way. `means` is
/// what the target writes with, in the plural.
Refusal refuseNodes(const Graph& graph, const std::vector<const Node*>& unsupported,
                    std::string_view means);

}  // namespace cellfuse::lowering
