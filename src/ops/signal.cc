#include "ops/signal.h"

#include <complex>
#include <numbers>

#include "ops/definition.h"
#include "ops/query.h"

namespace cellfuse::ops {
namespace {

AxisPath fourierAxes(const AxisQuery& query) {
  const std::optional<int> axis = op::DFT(query.node).axis();
  return axis ? allBut(query, Ints{*axis, query.rank() - 1}) : AxisPath();
}

// A sum for each bin. Signals are short in a check, so that is quick enough.
Tensors fourier(const Call& call) {
  const op::DFT given(call);
  const Tensor& x = floats(given.x());
  const int axis = given.axis().value_or(x.rank() - 1);
  require(axis < x.rank() - 1 && (x.dim(-1) == 1 || x.dim(-1) == 2), "its axes do not fit");
  const int64_t parts = x.dim(-1);
  const bool givesReals = given.isInverse() && given.isOneSided();
  const int64_t length = given.length()
                             ? static_cast<int64_t>(std::clamp(number(given.length()), 0.0, 0x1p31))
                         : givesReals ? 2 * (x.dim(axis) - 1)
                                      : x.dim(axis);
  require(length > 0, "the transform is empty");
  const int64_t inputs = std::min(x.dim(axis), givesReals ? length / 2 + 1 : length);
  const int64_t outputs = given.isOneSided() && !givesReals ? length / 2 + 1 : length;
  call.spend(static_cast<double>(x.size() + Budget::kOperationsPerElement) *
             static_cast<double>(length) * 8);
  const double turn = (given.isInverse() ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  const double scale = given.isInverse() ? 1 / static_cast<double>(length) : 1;
  std::vector<std::complex<double>> roots(call.allocate(DType::Complex128, {length}).size());
  for (int64_t k = 0; k < length; ++k) roots[k] = std::polar(scale, turn * static_cast<double>(k));
  const int64_t newParts = givesReals ? 1 : 2;
  return {mapLanes(call, x, {axis, x.rank() - 1}, {outputs, newParts}, x.dtype(),
                   [&](std::span<const double> from, std::span<double> to) {
                     for (int64_t j = 0; j < inputs; ++j) {
                       // A bin of a one-sided spectrum stands for its mirror image too.
                       const double weight = givesReals && j != 0 && 2 * j != length ? 2 : 1;
                       const double real = weight * from[j * parts];
                       const double imaginary = parts == 2 ? weight * from[2 * j + 1] : 0;
                       for (int64_t k = 0, at = 0; k < outputs;
                            ++k, at -= at + j >= length ? length - j : -j) {
                         to[k * newParts] += real * roots[at].real() - imaginary * roots[at].imag();
                         if (!givesReals)
                           to[2 * k + 1] += real * roots[at].imag() + imaginary * roots[at].real();
                       }
                     }
                   })};
}

AxisPath framedAxes(const AxisQuery& query) {
  if (query.operand != 0 || query.axis > 1) return {};
  if (query.axis == 0) return AxisPath::carried(0);
  const op::STFT stft(query.node);
  const Dim length = stft.window() ? stft.window()->shape()[0] : scalarContents(stft.frameLength());
  const std::optional<int64_t> step = constantInt(stft.step());
  if (!length.isConstant() || !step) return AxisPath::mixed(1);
  return {AxisPath::Kind::Windowed, 1, {length.value(), *step}};
}

Tensors shortTimeFourier(const Call& call) {
  const op::STFT given(call);
  const Tensor& x = floats(given.signal());
  require(x.rank() == 2 || x.rank() == 3, "the signal has two or three axes");
  const int64_t parts = x.rank() == 2 ? 1 : x.dim(2);
  const double frame =
      given.window() ? static_cast<double>(given.window()->size()) : number(given.frameLength());
  require(frame >= 1 && frame <= static_cast<double>(x.dim(1)) && number(given.step()) >= 1,
          "the signal is shorter than a frame");
  const auto length = static_cast<int64_t>(frame);
  const int64_t step = std::min(given.step()->intAt(0), x.dim(1));
  Tensor frames = strided(call, x, {x.dim(0), (x.dim(1) - length) / step + 1, length, parts}, 0,
                          {x.dim(1) * parts, step * parts, parts, 1});
  if (given.window()) {
    const Tensor window = given.window()->reshaped({length, 1});
    frames = call.run(Op::Mul, {&frames, &window});
  }
  return {call.run(Op::DFT, {&frames}, {{"onesided", given.isOneSided()}})};
}

Tensors cosineWindow(const Call& call) {
  const op::CosineWindow given(call);
  const double size = number(given.size());
  Doubles window(call.allocate(DType::F64, {given.size()->intAt(0)}).size());
  const auto [a0, a1, a2] = given.coefficients();
  const double turn = 2 * std::numbers::pi / (given.isPeriodic() ? size : size - 1);
  for (size_t i = 0; i < window.size(); ++i) {
    const double angle = turn * static_cast<double>(i);
    window[i] = a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle);
  }
  return {call.make(given.dtype(), {std::ssize(window)}, window)};
}

}  // namespace

void defineSignal(Definitions& table) {
  using enum Op;
  table.add({DFT}, {.traits = kNeverFolded, .axes = fourierAxes, .kernel = fourier});
  table.add({STFT}, {.traits = kNeverFolded, .axes = framedAxes, .kernel = shortTimeFourier});
  table.add({BlackmanWindow, HammingWindow, HannWindow},
            {.traits = kNeverFolded, .kernel = cosineWindow});
}

}  // namespace cellfuse::ops
