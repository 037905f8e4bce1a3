#pragma once

#include <optional>

#include "ir/graph.h"

namespace cellfuse {

/// The one rank that `value` can have if the graph is to run, judging by what is computed from it.
/// Nothing if its uses allow several. The graph's types must be inferred.
std::optional<int> demandedRank(const Value* value);

}  // namespace cellfuse
