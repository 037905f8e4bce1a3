#pragma once

#include <cstdint>

namespace cellfuse {

/// A row-major matrix inside someone else's memory.
template <class T>
struct MatrixView {
  const T* data;
  int64_t rows;
  int64_t columns;
};

/// Adds a times b, or a times b transposed, to the row-major matrix at `sum`. T is float or double.
template <class T>
void addProduct(MatrixView<T> a, MatrixView<T> b, bool transposeB, T* sum);

}  // namespace cellfuse
