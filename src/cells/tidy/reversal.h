#pragma once

#include "rewrite/builder.h"

namespace cellfuse::cells {

/// A reversal in time: of the whole axis, or of each row within its length.
struct Reversal {
  int timeAxis = 0;
  int batchAxis = -1;        ///< Only with lengths.
  Value* lengths = nullptr;  ///< As ReverseSequence takes them.
};

/// The reversal that a cf.Flip or a ReverseSequence does.
std::optional<Reversal> reversalOf(const Node& node);

/// `x` reversed, if that only undoes reversals that `x` was computed with. Null otherwise.
Value* undoReversal(Builder& b, Value* x, const Reversal& reversal);

}  // namespace cellfuse::cells
