#include "ops/matrix.h"

#include <Eigen/Core>

namespace cellfuse {

template <class T>
void addProduct(MatrixView<T> a, MatrixView<T> b, bool transposeB, T* sum) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  // Eigen blocks by the machine's cache sizes, which would make the rounding depend on it.
  [[maybe_unused]] static const bool kBlockingIsFixed = [] {
    Eigen::setCpuCacheSizes(32 << 10, 256 << 10, 2 << 20);
    return true;
  }();
  const Eigen::Map<const Matrix> left(a.data, a.rows, a.columns);
  const Eigen::Map<const Matrix> right(b.data, b.rows, b.columns);
  Eigen::Map<Matrix> result(sum, a.rows, transposeB ? b.rows : b.columns);
  // Packing large weights for a few rows would take longer than multiplying by them.
  constexpr int64_t kFewRows = 8;
  constexpr int64_t kBand = 32;
  if constexpr (std::is_same_v<T, float>) {
    if (a.rows > kFewRows && transposeB) result.noalias() += left * right.transpose();
    if (a.rows > kFewRows && !transposeB) result.noalias() += left * right;
    if (a.rows > kFewRows) return;
  }
  for (int64_t first = 0; first < b.rows; first += kBand) {
    const auto band = right.middleRows(first, std::min(kBand, b.rows - first));
    for (int64_t row = 0; row < a.rows; ++row) {
      if (transposeB) {
        result.row(row).segment(first, band.rows()).noalias() += left.row(row) * band.transpose();
      } else {
        result.row(row).noalias() += left.row(row).segment(first, band.rows()) * band;
      }
    }
  }
}

template void addProduct(MatrixView<float>, MatrixView<float>, bool, float*);
template void addProduct(MatrixView<double>, MatrixView<double>, bool, double*);

}  // namespace cellfuse
