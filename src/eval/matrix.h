#pragma once

#include <cstdint>

namespace cellfuse {

/// A row-major matrix of floats inside someone else's memory.
struct MatrixView {
  const float* data;
  int64_t rows;
  int64_t columns;
};

/// Adds a times b, or a times b transposed, to the row-major matrix at `sum`.
void addProduct(MatrixView a, MatrixView b, bool transposeB, float* sum);

}  // namespace cellfuse
