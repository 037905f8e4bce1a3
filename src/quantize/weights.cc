#include "quantize/weights.h"

#include <algorithm>
#include <cmath>

namespace cellfuse::quantize {

Tensor Int8Rows::restored() const {
  Tensor matrix = Tensor::uninitialized(DType::F32, values.dims());
  const int8_t* from = values.data<int8_t>().data();
  float* to = matrix.mutableData<float>().data();
  const int64_t width = values.dim(1);
  for (const float scale : scales.data<float>())
    for (int64_t k = 0; k < width; ++k) *to++ = static_cast<float>(*from++) * scale;
  return matrix;
}

std::optional<Int8Rows> quantizeRows(const Tensor& matrix, RowUse use) {
  constexpr float kLargest = 127;
  const int64_t width = matrix.dim(1);
  Int8Rows rows{Tensor::uninitialized(DType::I8, matrix.dims()),
                Tensor::uninitialized(DType::F32, {matrix.dim(0)})};
  const float* row = matrix.data<float>().data();
  int8_t* to = rows.values.mutableData<int8_t>().data();
  for (float& scale : rows.scales.mutableData<float>()) {
    float extent = 0;
    for (int64_t k = 0; k < width; ++k) {
      if (!std::isfinite(row[k])) return std::nullopt;
      extent = std::max(extent, std::abs(row[k]));
      // Without VNNI, x86 sums two neighbouring products of a byte and a weight in 16 bits, and
      // saturates. That cannot happen while the two weights add up to 128 at most.
      if (use == RowUse::DotProduct && k > 0)
        extent = std::max(extent, std::abs(row[k] + row[k - 1]));
    }
    if (!std::isfinite(extent)) return std::nullopt;
    scale = std::isnormal(extent / kLargest) ? extent / kLargest : 1;
    for (int64_t k = 0; k < width; ++k) *to++ = static_cast<int8_t>(std::rint(*row++ / scale));
  }
  return rows;
}

Tensor roundedToBytes(const Tensor& x, int64_t width) {
  constexpr float kLevels = 255;
  Tensor rounded = Tensor::uninitialized(DType::F32, x.dims());
  for (int64_t first = 0; first < x.size(); first += width) {
    const std::span<const float> part = x.data<float>().subspan(first, width);
    const auto [least, most] = std::ranges::minmax(part);
    const float low = std::min(least, 0.0F);
    const float scale = (std::max(most, 0.0F) - low) / kLevels;
    const float zero = std::rint(-low / scale);
    std::ranges::transform(part, rounded.mutableData<float>().begin() + first, [&](float element) {
      if (!std::isnormal(scale)) return element;
      return (std::clamp(std::rint(element / scale) + zero, 0.0F, kLevels) - zero) * scale;
    });
  }
  return rounded;
}

}  // namespace cellfuse::quantize
