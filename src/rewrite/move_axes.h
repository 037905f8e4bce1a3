#pragma once

#include "rewrite/builder.h"

// An operator on operands whose axes lie elsewhere. Each function returns the results, or nothing
// if the operator needs its axes where they are.

namespace cellfuse {

/// Axis i of the node's first operand is axis moved[i] of the `rank` axes of operands[0].
Values withAxesMoved(Builder& b, const Node& node, Values operands, const Ints& moved, int rank);

/// f(Transpose(x))  =>  Transpose(f(x)). The node's own operands are `operands` transposed by
/// `perm`.
Values sinkTranspose(Builder& b, const Node& node, const Values& operands, const Ints& perm);

/// The permutation that sorts like `keys`.
Ints ranksOf(const Ints& keys);

}  // namespace cellfuse
