#include "quantize/error.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ops/interpreter.h"

namespace cellfuse::quantize {
namespace {

constexpr int kSamples = 16;

class Deviation {
 public:
  void add(const Tensor& exact, const Tensor& rough) {
    const std::span<const float> a = exact.data<float>();
    const std::span<const float> b = rough.data<float>();
    for (size_t i = 0; i < a.size(); ++i) {
      largest_ = std::max(largest_, std::abs(a[i]));
      difference_ = std::max(difference_, std::abs(a[i] - b[i]));
    }
  }
  double share() const { return largest_ > 0 ? difference_ / largest_ : difference_; }

 private:
  float largest_ = 0;
  float difference_ = 0;
};

Tensor draw(std::mt19937& random, const Ints& dims) {
  Tensor x = Tensor::uninitialized(DType::F32, dims);
  // Not a standard distribution, whose numbers differ between libraries.
  for (float& element : x.mutableData<float>())
    element = static_cast<float>(random()) / 0x1p31F - 1;
  return x;
}

Tensor timesRows(const Tensor& x, const Tensor& rows) {
  return compute(Op::Gemm, {x, rows}, {{"transB", 1}});
}

}  // namespace

Result<double> lstmError(const CellSpec& spec, const Int8Rows& w, const Int8Rows& r) {
  CellSpec quantized = spec;
  quantized.w = w.restored();
  quantized.r = r.restored();
  Tensors exact(3, Tensor::zeros(DType::F32, {1, spec.units()}));
  Tensors rough = exact;
  std::mt19937 random;
  Deviation deviation;
  // Step by step, because the runtime rounds the state anew for each.
  for (int step = 0; step < kSamples; ++step) {
    const Tensor x = draw(random, {1, 1, spec.inputSize()});
    const Tensor h = roundedToBytes(rough[1]);
    CF_ASSIGN(exact, evaluateCell(spec, x, nullptr, &exact[1], &exact[2]));
    CF_ASSIGN(rough, evaluateCell(quantized, roundedToBytes(x), nullptr, &h, &rough[2]));
    deviation.add(exact[1], rough[1]);
  }
  return deviation.share();
}

double productError(const Tensor& rows, const Int8Rows& quantized) {
  std::mt19937 random;
  const Tensor x = draw(random, {kSamples, rows.dim(1)});
  Deviation deviation;
  deviation.add(timesRows(x, rows), timesRows(roundedToBytes(x), quantized.restored()));
  return deviation.share();
}

double lookupError(const Tensor& rows, const Int8Rows& quantized) {
  Deviation deviation;
  deviation.add(rows, quantized.restored());
  return deviation.share();
}

}  // namespace cellfuse::quantize
