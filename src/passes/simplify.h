#pragma once

#include "ir/graph.h"

namespace cellfuse {

/// Infers types, folds constants, merges common subexpressions, removes dead code and applies the
/// local identities, in every region, to a fixed point. Returns whether anything changed.
bool simplify(Graph& graph);

}  // namespace cellfuse
