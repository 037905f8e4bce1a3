#pragma once

#include "ir/cell.h"
#include "rewrite/builder.h"
#include "targets/target.h"

// Masks of shape [T,B], and how ONNX's sequence_lens can stand for any of them.

namespace cellfuse::cells {

/// The lengths, one for each row or one for all, if the mask is `t < lengths`.
Value* lengthsBehind(Builder& b, Value* mask);

/// How many steps of each row are valid: i64[B].
Value* validCountOf(Builder& b, Value* mask);
/// bool[B,1]: the rows with no valid step.
Value* emptyRowsOf(Builder& b, Value* mask);
/// Result 1 or 2 of a masked cell, from a `last` state that is right only in the other rows.
Value* finalStateOf(Builder& b, const Cell& cell, size_t result, Value* last);

/// Moves each row's valid steps to its front, and back again.
class Packing {
 public:
  Packing(Builder& b, Value* mask, targets::Scatter scatter);

  /// [T,B,n] with the valid steps first.
  Value* pack(Value* x);
  /// The inverse. Skipped steps take what lies beyond the row's length.
  Value* unpack(Value* y);
  /// bool[T,B]: which steps of a packed sequence are valid.
  Value* packedMask();
  /// Rotates each row of a packed sequence, so that its valid steps come last.
  Value* moveToEnd(Value* packed);
  /// The inverse.
  Value* moveToFront(Value* y);
  /// [B,n] from a packed sequence; anything for a row with no valid step.
  Value* lastValidStep(Value* packed);
  /// What cf.Hold gives.
  Value* hold(Value* y, Value* first);

 private:
  // Indices are t * B + b.
  Value* flatIndex(Value* steps);
  Value* take(Value* x, Value* indices);
  Value* rotate(Value* x, Value* firstSteps);
  Value* destinations();
  Value* sources();

  Builder& b_;
  Value* mask_;
  targets::Scatter scatter_;
  bool isPacked_;
  Value* batch_;
};

}  // namespace cellfuse::cells
