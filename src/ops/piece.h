#pragma once

#include <optional>

#include "ir/graph.h"

// Regular ways of indexing, whichever operator spells them.

namespace cellfuse {

/// `size` neighbouring positions along one axis of `source`, as Slice, Split or Gather take them.
struct Piece {
  Value* source = nullptr;
  int axis = 0;
  int64_t start = 0;  ///< Not negative.
  int64_t size = 1;
  bool keepsAxis = true;  ///< False for a Gather with a scalar index.
};

std::optional<Piece> pieceOf(const Value* value);

/// The integers start, start + step, ... along the one axis of a tensor that is not 1.
struct Progression {
  Dim start;
  int64_t step = 1;
  Dim count;

  bool countsUpFromZero() const { return step == 1 && start.is(0); }
  bool countsDownToZero() const { return step == -1 && (start + 1).sameAs(count); }
};

std::optional<Progression> progressionOf(const Value* value);

}  // namespace cellfuse
