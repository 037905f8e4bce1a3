#include "quantize/error.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ops/interpreter.h"
#include "ops/matrix.h"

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

class Inputs {
 public:
  Tensor draw(const Ints& dims) {
    Tensor x = Tensor::uninitialized(DType::F32, dims);
    // Not a standard distribution, whose numbers differ between libraries.
    for (float& element : x.mutableData<float>())
      element = static_cast<float>(random_()) / 0x1p31F - 1;
    return x;
  }

 private:
  std::mt19937 random_;
};

Tensor timesRows(const Tensor& x, const Tensor& rows) {
  Tensor y = Tensor::zeros(DType::F32, {x.dim(0), rows.dim(0)});
  addProduct({x.data<float>().data(), x.dim(0), x.dim(1)},
             {rows.data<float>().data(), rows.dim(0), rows.dim(1)}, true,
             y.mutableData<float>().data());
  return y;
}

}  // namespace

Result<double> lstmError(const CellSpec& spec, const Int8Rows& w, const Int8Rows& r) {
  CellSpec quantized = spec;
  quantized.w = w.restored();
  quantized.r = r.restored();
  Tensors exact(3, Tensor::zeros(DType::F32, {1, spec.units()}));
  Tensors rough = exact;
  Inputs inputs;
  Deviation deviation;
  // Step by step, because the runtime rounds the state anew for each.
  for (int step = 0; step < kSamples; ++step) {
    const Tensor x = inputs.draw({1, 1, spec.inputSize()});
    const Tensor h = roundedToBytes(rough[1]);
    CF_ASSIGN(exact, evaluateCell(spec, x, nullptr, &exact[1], &exact[2]));
    CF_ASSIGN(rough, evaluateCell(quantized, roundedToBytes(x), nullptr, &h, &rough[2]));
    deviation.add(exact[1], rough[1]);
  }
  return deviation.share();
}

double productError(const Tensor& rows, const Int8Rows& quantized) {
  const Tensor x = Inputs().draw({kSamples, rows.dim(1)});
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
