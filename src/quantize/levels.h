#pragma once

#include <optional>

#include "ir/tensor.h"

namespace cellfuse::quantize {

/// A float tensor as scale * (level - zero point), with one scale and zero point for all of it, or
/// one of each for every index of `axis`.
struct Levels {
  Tensor values;  ///< int8, in the float tensor's shape.
  std::vector<float> scales;
  Ints zeroPoints;
  int axis = 0;
};

/// The levels that give every element of a float32 tensor exactly, if it has any. It has them if it
/// was stored in 8 bits, whichever way it has been transposed, cut or joined since. Each scale must
/// serve at least `fewestPerScale` elements.
std::optional<Levels> exactLevelsOf(const Tensor& weights, int64_t fewestPerScale);

}  // namespace cellfuse::quantize
