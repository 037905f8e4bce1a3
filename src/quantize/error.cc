#include "quantize/error.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ops/interpreter.h"
#include "quantize/weights.h"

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

double cellError(const CellSpec& exact, const CellSpec& rough) {
  const auto step = [](const CellSpec& spec, const Tensor& x, const Tensor& h,
                       const Tensors& last) {
    Result<Tensors> next =
        evaluateCell(spec, x, nullptr, &h, spec.kind == CellKind::Lstm ? &last[2] : nullptr);
    CF_ASSERT(next);
    return *std::move(next);
  };
  Tensors want{Tensor(), Tensor::zeros(DType::F32, {1, exact.outputSize()}),
               Tensor::zeros(DType::F32, {1, exact.units()})};
  Tensors got = want;
  std::mt19937 random;
  Deviation deviation;
  // Step by step, because the runtime rounds the state anew for each.
  for (int count = 0; count < kSamples; ++count) {
    const Tensor x = draw(random, {1, 1, exact.inputSize()});
    want = step(exact, x, want[1], want);
    got = step(rough, roundedToBytes(x, x.size()), roundedToBytes(got[1], got[1].size()), got);
    deviation.add(want[1], got[1]);
  }
  return deviation.share();
}

double productError(const Tensor& exactRows, const Tensor& roughRows) {
  std::mt19937 random;
  const Tensor x = draw(random, {kSamples, exactRows.dim(1)});
  Deviation deviation;
  deviation.add(timesRows(x, exactRows), timesRows(roundedToBytes(x, x.size()), roughRows));
  return deviation.share();
}

double lookupError(const Tensor& exactRows, const Tensor& roughRows) {
  Deviation deviation;
  deviation.add(exactRows, roughRows);
  return deviation.share();
}

}  // namespace cellfuse::quantize
