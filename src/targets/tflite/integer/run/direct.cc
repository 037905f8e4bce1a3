#include <array>
#include <functional>
#include <numeric>

#include "ops/matrix.h"
#include "targets/tflite/integer/run/runner.h"

namespace cellfuse::tflite_writer::integer {
namespace {

using enum tflite::BuiltinOperator;

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

// The kernels of 16 bits interpolate in a table of Q0.16, with 24 entries to a unit. An entry is
// raised by half of what the line beside it misses.
float logisticByTable(float x) {
  constexpr float kPerUnit = 24;
  constexpr float kOne = 65536;
  static const auto kTable = [] {
    const auto exact = [](double place) { return kOne / (1 + std::exp(-place / kPerUnit)); };
    std::array<float, 256> table{};
    for (size_t i = 0; i < table.size(); ++i) {
      const auto place = static_cast<double>(i);
      const double missed = exact(place) - (exact(place - 0.5) + exact(place + 0.5)) / 2;
      table[i] = static_cast<float>(std::round(exact(place) + missed / 2));
    }
    return table;
  }();
  const float place = std::abs(x) * kPerUnit;
  float level = kOne - 1;
  if (place < kTable.size() - 1) {
    const auto i = static_cast<size_t>(place);
    level = std::lerp(kTable[i], kTable[i + 1], place - static_cast<float>(i));
  }
  return (x < 0 ? kOne - level : level) / kOne;
}

float tanhByTable(float x) { return 2 * logisticByTable(2 * x) - 1; }
float exactTanh(float x) { return std::tanh(x); }

template <class Function>
Tensor mapped(const Tensor& x, Function function) {
  Tensor result = Tensor::uninitialized(DType::F32, x.dims());
  std::ranges::transform(x.data<float>(), result.mutableData<float>().begin(), function);
  return result;
}

Tensor activated(const Invocation& call, const Tensor& x) {
  const FusedActivation activation = call.op.activation;
  if (activation == FusedActivation::NONE) return x;
  const float low = activation == FusedActivation::RELU_N1_TO_1 ? -1 : 0;
  const float high = activation == FusedActivation::RELU    ? INFINITY
                     : activation == FusedActivation::RELU6 ? 6
                                                            : 1;
  return mapped(x, [=](float value) { return std::clamp(value, low, high); });
}

// x W' + bias, over the last axis of x, as a matrix.
Tensor product(const Tensor& x, const Tensor& weights, const Tensor* bias) {
  const int64_t units = weights.dim(0);
  const int64_t depth = weights.dim(1);
  Tensor sums = Tensor::zeros(DType::F32, {x.size() / depth, units});
  float* first = sums.mutableData<float>().data();
  for (int64_t row = 0; bias && row < sums.dim(0); ++row)
    std::ranges::copy(bias->data<float>(), first + row * units);
  addProduct<float>({x.data<float>().data(), sums.dim(0), depth},
                    {weights.data<float>().data(), units, depth}, /*transposeB=*/true, first);
  return sums;
}

std::optional<Tensor> dense(const Invocation& call) {
  const Tensor& x = call.input(0);
  const Tensor& weights = call.input(1);
  if (weights.size() == 0 || x.rank() == 0 || x.dim(-1) != weights.dim(1)) return std::nullopt;
  const bool hasBias = call.op.inputs[2] != kAbsent;
  const Tensor sums = activated(call, product(x, weights, hasBias ? &call.input(2) : nullptr));
  Ints dims = x.dims();
  dims.back() = weights.dim(0);
  return call.op.options.getInt("keep_num_dims") != 0 ? sums.reshaped(dims) : sums;
}

// Only for floats of one shape, or with a single number.
template <class Function>
std::optional<Tensor> combined(const Invocation& call, Function function) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const auto isNumberFor = [](const Tensor& x, const Tensor& other) {
    return x.size() == 1 && x.rank() <= other.rank();
  };
  if (a.dtype() != DType::F32) return std::nullopt;
  const auto reversed = [=](float y, float x) { return function(x, y); };
  if (isNumberFor(b, a))
    return activated(call, mapped(a, std::bind_front(reversed, b.data<float>()[0])));
  if (isNumberFor(a, b))
    return activated(call, mapped(b, std::bind_front(function, a.data<float>()[0])));
  if (a.dims() != b.dims()) return std::nullopt;
  Tensor result = Tensor::uninitialized(DType::F32, a.dims());
  std::ranges::transform(a.data<float>(), b.data<float>(), result.mutableData<float>().begin(),
                         function);
  return activated(call, result);
}

// The integer kernel rounds each gate's two products to Q3.12, and the gates to Q0.15.
Tensor lstm(const Invocation& call) {
  using In = LstmInputs;
  constexpr Grid kSums{16, 0x1p-12F};
  constexpr Grid kGates{16, 0x1p-15F};
  const bool isInteger = call.resultSlot().isQuantized();
  const Grid ofH = isInteger ? gridOf(call.resultSlot()) : Grid();
  const Grid ofC = isInteger ? gridOf(call.inputSlot(In::kC)) : Grid();
  const auto on = [=](const Grid& grid, float x) { return isInteger ? grid.nearest(x) : x; };
  const auto gate = [=](float x) {
    return isInteger ? kGates.nearest(logisticByTable(x)) : logistic(x);
  };
  const auto squash = [=](float x) {
    return isInteger ? kGates.nearest(tanhByTable(x)) : std::tanh(x);
  };
  const float given = call.op.options.getFloat("cell_clip");
  const float clip = given > 0 ? given : INFINITY;

  const Tensor& x = call.input(0);
  Tensor& h = call.values[call.op.inputs[In::kH]];
  Tensor& c = call.values[call.op.inputs[In::kC]];
  const int64_t size = h.size();
  Tensor y = Tensor::uninitialized(DType::F32, {x.dim(0), h.dim(0), h.dim(1)});
  Tensors fromInput;
  for (int k = 0; k < In::kGates; ++k)
    fromInput.push_back(product(x, call.input(In::kFirstW + k), &call.input(In::kFirstBias + k)));
  for (int64_t t = 0; t < x.dim(0); ++t) {
    Tensors fromState;
    for (int k = 0; k < In::kGates; ++k)
      fromState.push_back(product(h, call.input(In::kFirstR + k), nullptr));
    const auto sum = [&](int k, int64_t i) {
      return on(kSums, on(kSums, fromInput[k].data<float>()[t * size + i]) +
                           on(kSums, fromState[k].data<float>()[i]));
    };
    Tensor next = Tensor::uninitialized(DType::F32, c.dims());
    for (int64_t i = 0; i < size; ++i) {
      const float kept = on(ofC, gate(sum(1, i)) * c.data<float>()[i]);
      const float added = on(ofC, gate(sum(0, i)) * squash(sum(2, i)));
      const float cell = on(ofC, std::clamp(kept + added, -clip, clip));
      next.mutableData<float>()[i] = cell;
      y.mutableData<float>()[t * size + i] = on(ofH, gate(sum(3, i)) * squash(cell));
    }
    c = next;
    h = y.rows(t, 1).reshaped(c.dims());
    call.onWrite(call.op.inputs[In::kC]);
  }
  return y;
}

// The kernel looks the exponentials up in a table of Q0.15 that ends at exp(-10).
Tensor softmaxOf16Bits(const Tensor& x) {
  constexpr Grid kTable{16, 0x1p-15F};
  constexpr float kLeast = -10;
  Tensor result = Tensor::uninitialized(DType::F32, x.dims());
  for (int64_t first = 0; first < x.size(); first += x.dim(-1)) {
    const std::span<const float> logits = x.data<float>().subspan(first, x.dim(-1));
    const std::span<float> shares = result.mutableData<float>().subspan(first, x.dim(-1));
    const float most = std::ranges::max(logits);
    std::ranges::transform(logits, shares.begin(), [&](float logit) {
      return kTable.nearest(std::exp(std::max(logit - most, kLeast)));
    });
    const float total = std::accumulate(shares.begin(), shares.end(), 0.0F);
    for (float& share : shares) share /= total;
  }
  return result;
}

// It takes the stored integers, whatever they stand for.
std::optional<Tensor> storedCast(const Invocation& call) {
  const Slot& from = call.inputSlot(0);
  const Slot& to = call.resultSlot();
  if (!from.isQuantized() && !to.isQuantized()) return std::nullopt;
  const Tensor stored = from.isQuantized() ? gridOf(from).levelsOf(call.input(0)) : call.input(0);
  if (!to.isQuantized()) return stored.cast(to.type.dtype);
  return mapped(stored.cast(DType::F32), std::bind_front(std::multiplies(), gridOf(to).scale));
}

std::optional<Tensor> reshaped(const Invocation& call) {
  const Ints dims = call.input(1).toInts();
  if (checkedElementCount(dims) != call.input(0).size()) return std::nullopt;
  return call.input(0).reshaped(dims);
}

// A complex number is a last axis of 2.
Tensor spectrum(const Tensor& x) {
  const Tensor rows = compute(Op::DFT, {x.reshaped({x.dim(0), x.dim(2), 1})}, {{"onesided", 1}});
  return rows.reshaped({x.dim(0), 1, rows.dim(1), 2});
}

}  // namespace

std::optional<Tensor> runDirectly(const Invocation& call) {
  const bool has16Bits = call.resultSlot().type.dtype == DType::I16;
  switch (call.op.code) {
    case ADD:
      return combined(call, std::plus<float>());
    case SUB:
      return combined(call, std::minus<float>());
    case MUL:
      return combined(call, std::multiplies<float>());
    case LOGISTIC:
      return mapped(call.input(0), has16Bits ? logisticByTable : logistic);
    case TANH:
      return mapped(call.input(0), has16Bits ? tanhByTable : exactTanh);
    case FULLY_CONNECTED:
      return dense(call);
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      return lstm(call);
    case SOFTMAX:
      if (!has16Bits) return std::nullopt;
      return softmaxOf16Bits(call.input(0));
    case QUANTIZE:
    case DEQUANTIZE:
      return call.input(0);
    case CAST:
      return storedCast(call);
    case RESHAPE:
      return reshaped(call);
    case RFFT2D:
      return spectrum(call.input(0));
    case REAL:
    case IMAG:
      return compute(Op::Gather,
                     {call.input(0), Tensor::scalar(DType::I64, call.op.code == REAL ? 0 : 1)},
                     {{"axis", 3}});
    default:
      return std::nullopt;
  }
}

}  // namespace cellfuse::tflite_writer::integer
