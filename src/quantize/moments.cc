#include "quantize/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/matrix.h"

namespace cellfuse::calibration {
namespace {

constexpr int64_t kWaitingVectors = 64;

}  // namespace

Moments::Moments(int64_t width)
    : width_(width), sums_(width * width), waiting_(width * kWaitingVectors) {}

void Moments::add(std::span<const float> vectors) {
  for (int64_t first = 0; first + width_ <= std::ssize(vectors); first += width_) {
    for (int64_t i = 0; i < width_; ++i)
      waiting_[i * kWaitingVectors + count_ % kWaitingVectors] = vectors[first + i];
    if (++count_ % kWaitingVectors == 0) flush();
  }
}

void Moments::flush() {
  const MatrixView<double> columns{waiting_.data(), width_, kWaitingVectors};
  addProduct(columns, columns, /*transposeB=*/true, sums_.data());
  std::ranges::fill(waiting_, 0);
}

// Damping keeps the weights near their own values. The fewer vectors there were, the less their
// correlations are trusted.
std::vector<double> Moments::factor() {
  constexpr double kDamping = 0.01;
  flush();
  const int64_t n = width_;
  double mean = 0;
  for (int64_t i = 0; i < n; ++i) mean += sums_[i * n + i] / static_cast<double>(n);
  std::vector<double> upper(n * n);
  const bool isKnown = std::isnormal(mean);
  if (isKnown) upper = sums_;
  const double doubt = static_cast<double>(n) / static_cast<double>(std::max<int64_t>(count_, 1));
  for (int64_t i = 0; i < n; ++i)
    upper[i * n + i] = isKnown ? upper[i * n + i] * (1 + doubt) + kDamping * mean : 1;
  for (int64_t i = 0; i < n; ++i) {
    double* row = &upper[i * n];
    const double pivot = std::sqrt(row[i]);
    for (int64_t j = i; j < n; ++j) row[j] /= pivot;
    for (int64_t k = i + 1; k < n; ++k)
      for (int64_t j = k; j < n; ++j) upper[k * n + j] -= row[k] * row[j];
  }
  return upper;
}

// With the sums U'U, a row's errors e cost |U e|^2. Term j of that has only the errors from j on.
Tensor Moments::levelsOf(const Tensor& matrix, std::span<const float> scales) {
  constexpr double kLargest = 127;
  const int64_t n = width_;
  const std::vector<double> upper = factor();
  Tensor levels = Tensor::uninitialized(DType::I8, matrix.dims());
  const std::span<int8_t> stored = levels.mutableData<int8_t>();
  const std::span<const float> weights = matrix.data<float>();
  std::vector<double> errors(n);
  for (int64_t row = 0; row < matrix.dim(0); ++row) {
    for (int64_t j = n; j-- > 0;) {
      const double* u = &upper[j * n];
      const double owed = std::transform_reduce(u + j + 1, u + n, errors.data() + j + 1, 0.0);
      const double exact = double{weights[row * n + j]} / scales[row];
      const double level = std::clamp(std::round(exact - owed / u[j]), -kLargest, kLargest);
      errors[j] = level - exact;
      stored[row * n + j] = static_cast<int8_t>(level);
    }
  }
  return levels;
}

}  // namespace cellfuse::calibration
