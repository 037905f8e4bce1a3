#pragma once

#include "rewrite/builder.h"

namespace cellfuse::lowering {

/// The node's first result in simpler operators, by a formula that is exact for every float type.
/// Null if there is none, or if another result is needed.
Value* formulaFor(Builder& b, const Node& node);

}  // namespace cellfuse::lowering
