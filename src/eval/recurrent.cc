#include <algorithm>
#include <cmath>
#include <numeric>

#include "eval/kernel.h"
#include "eval/matrix.h"
#include "ir/cell.h"

namespace cellfuse {
namespace {

using Row = std::vector<float>;

Row floatsOf(const Tensor* tensor, int64_t size) {
  if (!tensor) return Row(size);
  const Tensor floats = tensor->cast(DType::F32);
  return {floats.data<float>().begin(), floats.data<float>().end()};
}

Row floatsOf(const std::optional<Tensor>& tensor, int64_t size) {
  return floatsOf(tensor ? &*tensor : nullptr, size);
}

// The equations of ir/cell.h, on one row of the batch.
class CellStepper {
 public:
  explicit CellStepper(const CellSpec& spec)
      : spec_(spec),
        units_(spec.units()),
        w_(spec.w.cast(DType::F32)),
        r_(spec.r.cast(DType::F32)),
        projection_(spec.projection ? spec.projection->cast(DType::F32) : Tensor()),
        bias_(floatsOf(spec.bias, spec.w.dim(0))),
        recurrentBias_(floatsOf(spec.recurrentBias, units_)),
        peepholes_(floatsOf(spec.peepholes, 3 * units_)),
        projectionBias_(floatsOf(spec.projectionBias, spec.outputSize())),
        layerNorm_(floatsOf(spec.layerNorm, 0)) {}

  void step(const float* x, Row& h, Row& c) const {
    Row a = spec_.layerNorm ? Row(bias_.size()) : bias_;
    addTimes(x, w_, 0, w_.dim(0), a.data());
    if (spec_.kind == CellKind::Gru) {
      stepGru(a, h);
      return;
    }
    addTimes(h.data(), r_, 0, r_.dim(0), a.data());
    if (spec_.kind == CellKind::Lstm) {
      stepLstm(a, h, c);
      return;
    }
    for (int64_t j = 0; j < units_; ++j) h[j] = activate(0, a[j]);
  }

 private:
  static void addTimes(const float* x, const Tensor& matrix, int64_t first, int64_t rows,
                       float* sum) {
    const int64_t width = matrix.dim(1);
    addProduct({x, 1, width}, {matrix.data<float>().data() + first * width, rows, width}, true,
               sum);
  }

  static float clipped(float x, std::optional<float> limit) {
    return limit ? std::min(std::max(x, -*limit), *limit) : x;
  }

  float activate(int slot, float a) const {
    return spec_.activations[slot](clipped(a, spec_.clip));
  }

  void stepGru(Row& a, Row& h) const {
    addTimes(h.data(), r_, 0, 2 * units_, a.data());
    Row seen = h;
    for (int64_t j = 0; j < units_ && !spec_.resetAfter; ++j) seen[j] *= activate(0, a[units_ + j]);
    Row inner = recurrentBias_;
    addTimes(seen.data(), r_, 2 * units_, units_, inner.data());
    for (int64_t j = 0; j < units_; ++j) {
      const float z = activate(0, a[j]);
      const float reset = spec_.resetAfter ? activate(0, a[units_ + j]) : 1;
      h[j] = z * h[j] + (1 - z) * activate(1, a[2 * units_ + j] + reset * inner[j]);
    }
  }

  void normalize(Row& sum, int64_t first) const {
    const auto count = static_cast<float>(units_);
    const float mean = std::accumulate(sum.begin(), sum.end(), 0.0F) / count;
    for (float& element : sum) element -= mean;
    const float variance = std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0F) / count;
    const float scale = 1 / std::sqrt(variance + CellSpec::kLayerNormEpsilon);
    for (int64_t j = 0; j < units_; ++j)
      sum[j] = sum[j] * scale * layerNorm_[first + j] + bias_[first + j];
  }

  Row lstmGate(const Row& a, int64_t index, const Row& c) const {
    const bool isCandidate = index == 3;
    const int64_t first = index * units_;
    Row gate(a.begin() + first, a.begin() + first + units_);
    for (int64_t j = 0; j < units_ && !isCandidate; ++j) gate[j] += peepholes_[first + j] * c[j];
    if (spec_.layerNorm) normalize(gate, first);
    for (float& element : gate) element = activate(isCandidate ? 1 : 0, element);
    return gate;
  }

  void stepLstm(const Row& a, Row& h, Row& c) const {
    const Row input = lstmGate(a, 0, c);
    const Row forget = lstmGate(a, 2, c);
    const Row candidate = lstmGate(a, 3, c);
    for (int64_t j = 0; j < units_; ++j)
      c[j] = clipped(forget[j] * c[j] + input[j] * candidate[j], spec_.cellClip);
    Row output = lstmGate(a, 1, c);
    for (int64_t j = 0; j < units_; ++j) output[j] *= spec_.activations[2](c[j]);
    h = spec_.projection ? projectionBias_ : output;
    if (!spec_.projection) return;
    addTimes(output.data(), projection_, 0, std::ssize(h), h.data());
    for (float& element : h) element = clipped(element, spec_.projectionClip);
  }

  const CellSpec& spec_;
  int64_t units_;
  Tensor w_, r_, projection_;
  Row bias_, recurrentBias_, peepholes_, projectionBias_, layerNorm_;
};

}  // namespace

Result<Tensors> evaluateCell(const CellSpec& spec, const Tensor& x, const Tensor* mask,
                             const Tensor* h0, const Tensor* c0) {
  const auto misfit = [] {
    return refuse(Reason::CheckInconclusive, {}, "a cell's operands do not fit its weights");
  };
  if (x.rank() != 3 || x.dim(2) != spec.inputSize() || !isFloat(x.dtype())) return misfit();
  const int64_t steps = x.dim(0);
  const int64_t batch = x.dim(1);
  const int64_t width = spec.outputSize();
  const int64_t units = spec.units();
  if ((mask && mask->dims() != Ints{steps, batch}) || (h0 && h0->dims() != Ints{batch, width}) ||
      (c0 && c0->dims() != Ints{batch, units}))
    return misfit();

  const CellStepper stepper(spec);
  const Row input = floatsOf(&x, 0);
  const Row firstH = floatsOf(h0, batch * width);
  const Row firstC = floatsOf(c0, batch * units);
  Tensors results{Tensor::zeros(DType::F32, {steps, batch, width}),
                  Tensor::zeros(DType::F32, {batch, width}),
                  Tensor::zeros(DType::F32, {batch, units})};
  for (int64_t b = 0; b < batch; ++b) {
    Row h(firstH.begin() + b * width, firstH.begin() + (b + 1) * width);
    Row c(firstC.begin() + b * units, firstC.begin() + (b + 1) * units);
    bool isEmpty = true;
    for (int64_t k = 0; k < steps; ++k) {
      const int64_t at = (spec.reverse ? steps - 1 - k : k) * batch + b;
      if (mask && mask->intAt(at) == 0) continue;
      isEmpty = false;
      stepper.step(input.data() + at * spec.inputSize(), h, c);
      std::ranges::copy(h, results[0].mutableData<float>().begin() + at * width);
    }
    if (isEmpty && spec.zeroWhenEmpty) continue;
    std::ranges::copy(h, results[1].mutableData<float>().begin() + b * width);
    std::ranges::copy(c, results[2].mutableData<float>().begin() + b * units);
  }
  if (spec.kind != CellKind::Lstm) results.pop_back();
  for (Tensor& result : results) result = result.cast(x.dtype());
  return results;
}

namespace kernels {
namespace {

Tensors lengthMask(const Call& call) {
  const Ints lengths = call.ints(0);
  require(call[1].size() == 1, "the number of steps is no scalar");
  const int64_t batch = std::ssize(lengths);
  Tensor mask = call.allocate(DType::Bool, {call.ints(1)[0], batch});
  for (int64_t i = 0; i < mask.size(); ++i) mask.setInt(i, i / batch < lengths[i % batch] ? 1 : 0);
  return {mask};
}

Tensors hold(const Call& call) {
  const Tensor& y = call.numeric(0);
  require(y.rank() == 3 && call.numeric(1).dims() == Ints{y.dim(0), y.dim(1)}, "the shapes differ");
  const Tensor first = broadcastTo(
      call, call.has(2) ? call.numeric(2) : Tensor::scalar(y.dtype(), 0), {y.dim(1), y.dim(2)});
  Tensor result = call.allocate(y.dtype(), y.dims());
  for (int64_t i = 0; i < y.size(); ++i) {
    const double earlier = i < first.size() ? first.doubleAt(i) : result.doubleAt(i - first.size());
    result.setDouble(i, call[1].intAt(i / y.dim(2)) != 0 ? y.doubleAt(i) : earlier);
  }
  return {result};
}

constexpr Kernel kRecurrentKernels[] = {{Op::Hold, hold}, {Op::LengthMask, lengthMask}};

}  // namespace

std::span<const Kernel> recurrentKernels() { return kRecurrentKernels; }

}  // namespace kernels
}  // namespace cellfuse
