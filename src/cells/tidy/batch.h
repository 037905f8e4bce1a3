#pragma once

#include "rewrite/builder.h"

// A step that is written in primitives broadcasts an operand of one row over the batch, and an open
// size may be 1. A cell that was fused from such a step, and a cf.Hold, do the same until
// spreadOverBatches() gives all their operands one batch.

namespace cellfuse::cells {

/// Whether the node is one of those.
bool broadcastsRows(const Node& node);

/// Sequences of shape [T,B,n] side by side. `whole` is what they broadcast to in the source, along
/// the first two axes, as far as that is known.
Value* joinColumns(Builder& b, Values parts, const Dims& whole);

/// The cells of the same kind that walk over the same x in the other direction, in order.
std::vector<Node*> oppositesOf(const Node& cell);
/// The cell that walks over the same x under the same mask in the other direction, if any.
Node* otherDirectionOf(const Node& cell);

}  // namespace cellfuse::cells
