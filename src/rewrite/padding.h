#pragma once

#include "rewrite/builder.h"

namespace cellfuse {

enum class PaddedEnd : uint8_t { Front, Back };

/// x with `count` more entries at one end of `axis`, which are `filler` or else zeros. `count` is
/// an i64 scalar. Needs x's rank.
inline Value* paddedAt(Builder& b, PaddedEnd end, Value* x, int axis, Value* count,
                       Value* filler = nullptr) {
  Values pads(2 * static_cast<size_t>(x->rank()), b.intScalar(0));
  pads[end == PaddedEnd::Front ? axis : x->rank() + axis] = count;
  Values operands{x, b.shapeFrom(pads)};
  if (filler) operands.push_back(filler);
  return b.add(Op::Pad, operands);
}

}  // namespace cellfuse
