#include "ops/cell_kernel.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/interpreter.h"
#include "ops/matrix.h"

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
  CellStepper(const CellSpec& spec, bool couplesGates)
      : spec_(spec),
        couplesGates_(couplesGates),
        units_(spec.units()),
        r_(spec.r.cast(DType::F32)),
        projection_(spec.projection ? spec.projection->cast(DType::F32) : Tensor()),
        bias_(floatsOf(spec.bias, spec.w.dim(0))),
        recurrentBias_(floatsOf(spec.recurrentBias, units_)),
        peepholes_(floatsOf(spec.peepholes, 3 * units_)),
        projectionBias_(floatsOf(spec.projectionBias, spec.outputSize())),
        layerNorm_(floatsOf(spec.layerNorm, 0)) {}

  /// `a` is the input's share of all gates.
  void step(Row a, Row& h, Row& c) const {
    if (!spec_.layerNorm) std::ranges::transform(a, bias_, a.begin(), std::plus());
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
    addProduct<float>({x, 1, width}, {matrix.data<float>().data() + first * width, rows, width},
                      true, sum);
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
    Row forget = lstmGate(a, 2, c);
    for (int64_t j = 0; j < units_ && couplesGates_; ++j) forget[j] = 1 - input[j];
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
  bool couplesGates_;
  int64_t units_;
  Tensor r_, projection_;
  Row bias_, recurrentBias_, peepholes_, projectionBias_, layerNorm_;
};

}  // namespace

Tensors ops::runCell(const Call& call, const CellSpec& spec, const Tensor& x, const Tensor* mask,
                     const Tensor* h0, const Tensor* c0, bool couplesGates) {
  require(floats(&x).rank() == 3 && x.dim(2) == spec.inputSize(),
          "the input does not fit the weights");
  Ints rows{x.dim(1)};
  for (const Tensor* operand : {mask, h0, c0}) {
    require(!operand || numeric(operand).rank() == 2, "a mask or a state is no matrix");
    if (operand) rows = broadcastDims(rows, {operand->dim(operand == mask ? 1 : 0)});
  }
  const int64_t steps = x.dim(0);
  const int64_t batch = rows[0];
  const int64_t gates = spec.w.dim(0);
  const int64_t width = spec.outputSize();
  const int64_t units = spec.units();
  const auto spread = [&](const Tensor* operand, const Ints& dims, double otherwise = 0) {
    return broadcastTo(
        call, operand ? operand->cast(DType::F32) : Tensor::scalar(DType::F32, otherwise), dims);
  };
  const Tensor input = spread(&x, {steps, batch, x.dim(2)});
  const Tensor isValid = spread(mask, {steps, batch}, 1);
  const Tensor firstH = spread(h0, {batch, width});
  const Tensor firstC = spread(c0, {batch, units});
  Tensors results{spread(nullptr, {steps, batch, width}), spread(nullptr, {batch, width}),
                  spread(nullptr, {batch, units})};
  Tensor shares = spread(nullptr, {steps, batch, gates});
  call.spend(static_cast<double>(steps * batch) *
             static_cast<double>(spec.w.size() + 2 * spec.r.size()));
  const Tensor w = spec.w.cast(DType::F32);
  addProduct<float>({input.data<float>().data(), steps * batch, x.dim(2)},
                    {w.data<float>().data(), gates, x.dim(2)}, true,
                    shares.mutableData<float>().data());

  const CellStepper stepper(spec, couplesGates);
  const auto rowOf = [](const Tensor& tensor, int64_t row) {
    const auto elements = tensor.data<float>().subspan(row * tensor.dim(-1), tensor.dim(-1));
    return Row(elements.begin(), elements.end());
  };
  for (int64_t b = 0; b < batch; ++b) {
    Row h = rowOf(firstH, b);
    Row c = rowOf(firstC, b);
    bool isEmpty = true;
    for (int64_t k = 0; k < steps; ++k) {
      const int64_t at = (spec.reverse ? steps - 1 - k : k) * batch + b;
      if (isValid.doubleAt(at) == 0) continue;
      isEmpty = false;
      stepper.step(rowOf(shares, at), h, c);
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

Result<Tensors> evaluateCell(const CellSpec& spec, const Tensor& x, const Tensor* mask,
                             const Tensor* h0, const Tensor* c0) {
  try {
    Budget budget;
    return ops::runCell({Op::LstmCell, {}, {}, 1, budget}, spec, x, mask, h0, c0);
  } catch (const ops::CannotRun& failure) {
    return refuse(Reason::CheckInconclusive, {}, "cannot run the cell: {}", failure.what());
  }
}

}  // namespace cellfuse
