#pragma once

#include <functional>

#include "ir/graph.h"

namespace cellfuse {

/// Replaces the Scans that `isChosen` by their steps, where their length is fixed and they make a
/// few thousand nodes at most. Returns whether anything changed.
bool unrollScansIf(Graph& graph, const std::function<bool(const Node&)>& isChosen);

}  // namespace cellfuse
