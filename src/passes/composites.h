#pragma once

#include "rewrite/builder.h"

namespace cellfuse {

/// Gelu, HardSwish, LayerNormalization, Mish or Swish in simpler operators, for a format that lacks
/// it. Null for any other node, and for one whose later results are used.
Value* expandComposite(Builder& b, const Node& node);

}  // namespace cellfuse
