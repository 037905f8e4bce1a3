#pragma once

#include "ir/graph.h"

namespace cellfuse::stream {

/// Whole numbers that all grow by `step` from one position on an axis to the next.
struct StridedIndices {
  /// Those at position 0. The axis has the size 1.
  Tensor first;
  int64_t step;
};

/// Of a constant, or of what is computed from a Range and constants.
std::optional<StridedIndices> stridedIndicesOf(const Value* value, int axis);

}  // namespace cellfuse::stream
