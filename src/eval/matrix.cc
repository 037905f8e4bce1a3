#include "eval/matrix.h"

#include <Eigen/Core>

namespace cellfuse {

void addProduct(MatrixView a, MatrixView b, bool transposeB, float* sum) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  // Eigen blocks by the machine's cache sizes, which would make the rounding depend on it.
  [[maybe_unused]] static const bool kBlockingIsFixed = [] {
    Eigen::setCpuCacheSizes(32 << 10, 256 << 10, 2 << 20);
    return true;
  }();
  const Eigen::Map<const Matrix> left(a.data, a.rows, a.columns);
  const Eigen::Map<const Matrix> right(b.data, b.rows, b.columns);
  Eigen::Map<Matrix> result(sum, a.rows, transposeB ? b.rows : b.columns);
  if (transposeB) {
    result.noalias() += left * right.transpose();
  } else {
    result.noalias() += left * right;
  }
}

}  // namespace cellfuse
