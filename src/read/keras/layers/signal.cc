// Frames, Fourier transforms and spectrograms: tf.signal, its twins in keras.ops, and the two audio
// layers of Keras 3.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "ir/indexing.h"
#include "read/common/tensorflow/ops/steps.h"
#include "read/keras/layers/math.h"
#include "read/keras/layers/operands.h"
#include "read/keras/layers/table.h"
#include "read/keras/layers/tensorflow_ops.h"
#include "read/keras/layers/window.h"
#include "read/keras/settings.h"
#include "rewrite/padding.h"
#include "support/words.h"

namespace cellfuse::keras {
namespace {

constexpr int64_t kLongestFrame = 1 << 20;
constexpr int64_t kMostBands = 4096;

int64_t frameSize(const Config& setting, int64_t most = kLongestFrame) {
  const int64_t size = setting.integer();
  if (size < 1) malformed("'{}' is not positive", setting.key());
  if (size > most) reject(Reason::Limit, {}, "'{}' is above {}", setting.key(), most);
  return size;
}

int64_t powerOfTwoFrom(int64_t size) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

Term signalOf(Call& call) {
  Value* x = operandOf(call, 0);
  if (!isFloat(x->dtype()) || x->rank() < 1) malformed("a signal is floats with an axis");
  return {call.b, x};
}

/// Keras 3 gives the two parts as two tensors.
KerasTensors spectrumAsResults(const Call& call, const KerasTensor& z) {
  return call.since(3) ? KerasTensors{{z.value}, {z.imaginary}} : KerasTensors{z};
}

KerasTensor spectrumOperand(Call& call) {
  const KerasTensors parts = call.argument(0, {"x"}).flattened();
  if (parts.size() != (call.since(3) ? 2 : 1)) malformed("it is not given a complex tensor");
  return call.since(3) ? KerasTensor{.value = parts[0].value, .imaginary = parts[1].value}
                       : parts[0];
}

// Frames.

/// `axis` becomes two: the frames, and the samples of each.
Term framesOf(const Term& x, int axis, int64_t width, int64_t stride) {
  Builder& b = x.builder();
  const Term span = sizeOf(b, x, axis) + static_cast<double>(stride - width);
  const Term count = atLeast(span, 0) / static_cast<double>(stride);
  const Term starts = x.with(b.unsqueeze(b.iota(count), {1})) * static_cast<double>(stride);
  return x.apply(Op::Gather, starts + b.iota(b.intScalar(width)), {{"axis", axis}});
}

/// Lengthens `axis` so that a frame starts at every stride within the signal.
Term paddedToLastFrame(const Term& x, int axis, int64_t width, int64_t stride, double filler) {
  Builder& b = x.builder();
  const auto step = static_cast<double>(stride);
  const Term size = sizeOf(b, x, axis);
  const Term end = (size + (step - 1)) / step * step + static_cast<double>(width - stride);
  return x.with(paddedAt(b, PaddedEnd::Back, x, axis, atLeast(end - size, 0), x.number(filler)));
}

KerasTensors frame(Call& call) {
  Term x{call.b, operandOf(call, 0)};
  const int axis = checkedAxis(optionOf(call, {"axis"}).integer(-1), x->rank());
  const int64_t width = frameSize(optionOf(call, {"frame_length", "sequence_length"}));
  const int64_t stride = frameSize(optionOf(call, {"frame_step", "sequence_stride"}));
  const double filler = optionOf(call, {"pad_value"}).real(0);
  if (optionOf(call, {"pad_end"}).flag()) x = paddedToLastFrame(x, axis, width, stride, filler);
  return {{framesOf(x, axis, width, stride)}};
}

/// [..., frames, width] -> [..., (frames - 1) * stride + width], as a sum of shifted strips.
Term overlapped(const Term& x, int64_t stride) {
  Builder& b = x.builder();
  const int rank = x->rank();
  const int64_t width = rank < 2 ? -1 : staticSize(x, -1);
  if (width < 1) unsupported("the length of its frames is not known");
  const int64_t strips = (width + stride - 1) / stride;
  if (strips > kMostBands) reject(Reason::Limit, {}, "more than {} frames overlap", kMostBands);
  Value* sum = nullptr;
  for (int64_t i = 0; i < strips; ++i) {
    const int64_t end = std::min(width, (i + 1) * stride);
    Ints pads(2 * static_cast<size_t>(rank));
    pads[rank - 2] = i;
    pads[2 * rank - 2] = strips - 1 - i;
    pads[2 * rank - 1] = (i + 1) * stride - end;
    Value* strip = b.add(Op::Pad, {b.slice(x, rank - 1, i * stride, end), b.ints(pads)});
    sum = sum ? b.add(Op::Add, {sum, strip}) : strip;
  }
  Value* samples = b.mergeAxes(sum, rank - 2);
  const int64_t excess = strips * stride - width;
  return x.with(excess == 0 ? samples : b.slice(samples, rank - 2, 0, -excess));
}

KerasTensors overlapAndAdd(Call& call) {
  return {{overlapped(signalOf(call), frameSize(optionOf(call, {"frame_step"})))}};
}

// Windows.

/// TensorFlow's "periodic" windows are symmetric if their length is odd.
std::vector<double> windowNamed(std::string_view name, int64_t length) {
  const bool isHann = hasWord("hann hann_window", name);
  if (!isHann && !hasWord("hamming hamming_window", name))
    unsupported("the window {} cannot be converted", name);
  const double mean = isHann ? 0.5 : 0.54;
  const auto period = static_cast<double>(length - length % 2);
  std::vector<double> window(length, 1.0);
  for (int64_t i = 0; length > 1 && i < length; ++i)
    window[i] =
        mean - (1 - mean) * std::cos(2 * std::numbers::pi * static_cast<double>(i) / period);
  return window;
}

/// A name, a function or the numbers themselves. Empty for none.
std::vector<double> windowFrom(const Config& setting, int64_t length) {
  if (setting.isNull()) return {};
  if (setting.is(Config::Kind::Text)) return windowNamed(setting.text(), length);
  if (setting["class_name"].says("function")) {
    if (isFromUsersModule(setting)) unsupported("its window is a function of the model's own");
    return windowNamed(setting["config"].text(), length);
  }
  std::vector<double> window;
  for (const Config& number : setting.unwrapped().items()) window.push_back(number.real());
  if (std::ssize(window) != length) malformed("its window is not as long as a frame");
  return window;
}

std::vector<double> windowOfFunction(Call& call, int64_t length) {
  const Argument& given = call.argument(Call::kKeywordOnly, {"window_fn"});
  return given.plain ? windowFrom(*given.plain, length) : windowNamed("hann", length);
}

Term windowed(const Term& frames, const std::vector<double>& window) {
  if (window.empty()) return frames;
  return frames * frames.builder().constant(
                      Tensor::fromDoubles(frames->dtype(), {std::ssize(window)}, window));
}

// Transforms.

KerasTensor spectrumOf(const Term& x, int64_t length) {
  Builder& b = x.builder();
  return unpacked(b, applyTensorFlowOp(b, "RFFT", {x, b.ints({length})})[0]);
}

Term signalFrom(Builder& b, const KerasTensor& spectrum, int64_t length) {
  return {b, applyTensorFlowOp(b, "IRFFT", {packed(b, spectrum), b.ints({length})})[0]};
}

/// A number, or a list of one. `otherwise` is below 1 if the input does not tell.
int64_t transformLength(Call& call, int64_t otherwise) {
  const Config& given = optionOf(call, {"fft_length"});
  if (!given.isNull()) return frameSize(given.items().size() == 1 ? given.items()[0] : given);
  if (otherwise < 1) unsupported("it has no fft_length, and its input's length is open");
  return otherwise;
}

KerasTensors realTransform(Call& call) {
  const Term x = signalOf(call);
  return spectrumAsResults(call, spectrumOf(x, transformLength(call, staticSize(x, -1))));
}

KerasTensors inverseRealTransform(Call& call) {
  const KerasTensor z = spectrumOperand(call);
  const int64_t bins = staticSize(z.value, checkedAxis(-1, z.value->rank()));
  return {{signalFrom(call.b, z, transformLength(call, 2 * (bins - 1)))}};
}

template <bool kIsInverse>
KerasTensors complexTransform(Call& call) {
  Builder& b = call.b;
  Value* z =
      applyTensorFlowOp(b, kIsInverse ? "IFFT" : "FFT", {packed(b, spectrumOperand(call))})[0];
  return spectrumAsResults(call, unpacked(b, z));
}

KerasTensors shortTimeTransform(Call& call) {
  Term x = signalOf(call);
  const int axis = x->rank() - 1;
  const int64_t width = frameSize(optionOf(call, {"frame_length"}));
  const int64_t stride = frameSize(optionOf(call, {"frame_step"}));
  if (optionOf(call, {"pad_end"}).flag()) x = paddedToLastFrame(x, axis, width, stride, 0);
  const Term frames = windowed(framesOf(x, axis, width, stride), windowOfFunction(call, width));
  return {spectrumOf(frames, transformLength(call, powerOfTwoFrom(width)))};
}

KerasTensors inverseShortTimeTransform(Call& call) {
  Builder& b = call.b;
  const int64_t width = frameSize(optionOf(call, {"frame_length"}));
  Term frames = signalFrom(b, spectrumOperand(call), transformLength(call, powerOfTwoFrom(width)));
  frames = tf::fitAxis(b, frames, frames->rank() - 1, b.intScalar(width));
  return {{overlapped(windowed(frames, windowOfFunction(call, width)),
                      frameSize(optionOf(call, {"frame_step"})))}};
}

/// Keras 3's frames are as long as the transform, with the window in their middle.
KerasTensor centredTransform(Term x, const Config& settings, bool padsEnds) {
  Builder& b = x.builder();
  const int64_t length = frameSize(settings.at("fft_length"));
  const int64_t width = frameSize(settings.at("sequence_length"));
  if (width > length) malformed("its frames are longer than its transform");
  std::vector<double> window =
      settings.has("window") ? windowFrom(settings["window"], width) : windowNamed("hann", width);
  if (!window.empty()) {
    window.insert(window.begin(), (length - width) / 2, 0.0);
    window.resize(length);
  }
  const int axis = x->rank() - 1;
  if (padsEnds) {
    Ints pads(2 * static_cast<size_t>(x->rank()));
    pads[axis] = pads.back() = length / 2;
    x = x.apply(Op::Pad, b.ints(pads), {{"mode", "reflect"}});
  }
  const Term frames = framesOf(x, axis, length, frameSize(settings.at("sequence_stride")));
  return spectrumOf(windowed(frames, window), length);
}

KerasTensors kerasShortTimeTransform(Call& call) {
  optionOf(call, {"fft_length", "sequence_length", "sequence_stride", "window"});  // Read below.
  return spectrumAsResults(
      call, centredTransform(signalOf(call), call.config, optionOf(call, {"center"}).flag(true)));
}

/// The DCT of type II along the last axis. For cepstra its first term is scaled as the others are.
Term cosineTransform(const Term& x, bool isOrthonormal, bool isCepstral) {
  const int64_t size = staticSize(x, -1);
  if (size < 1) unsupported("the length of its last axis is not known");
  if (size > kMostBands) reject(Reason::Limit, {}, "its last axis is longer than {}", kMostBands);
  const auto n = static_cast<double>(size);
  Tensor cosines = Tensor::uninitialized(x->dtype(), {size, size});
  for (int64_t column = 0; column < size; ++column) {
    double scale = isOrthonormal || isCepstral ? std::sqrt(2 / n) : 2;
    if (isOrthonormal && column == 0) scale = std::sqrt(1 / n);
    for (int64_t row = 0; row < size; ++row) {
      const double angle = std::numbers::pi * static_cast<double>(column * (2 * row + 1)) / (2 * n);
      cosines.setDouble(row * size + column, scale * std::cos(angle));
    }
  }
  return x.apply(Op::MatMul, x.builder().constant(cosines));
}

KerasTensors discreteCosines(Call& call) {
  if (optionOf(call, {"type"}).integer(2) != 2 || optionOf(call, {"axis"}).integer(-1) != -1)
    unsupported("only the DCT of type 2 along the last axis can be converted");
  return {{cosineTransform(signalOf(call), optionOf(call, {"norm"}).says("ortho"), false)}};
}

KerasTensors cepstrum(Call& call) { return {{cosineTransform(signalOf(call), false, true)}}; }

// The layers.

/// [bins, bands]. Keras computes the triangles in single precision, which shows in narrow ones.
Tensor melTriangles(const Config& settings, int64_t bins) {
  const auto melOf = [](float hertz) { return 1127.0F * std::log(1.0F + hertz / 700.0F); };
  const auto setting = [&](const char* key) { return static_cast<float>(settings.at(key).real()); };
  const int64_t bands = frameSize(settings.at("num_mel_bins"), kMostBands);
  const float low = melOf(setting("min_freq"));
  const float high = melOf(setting("max_freq"));
  const float spacing = (high - low) / static_cast<float>(bands + 1);
  const auto edge = [&](int64_t i) {
    return i > bands ? high : low + spacing * static_cast<float>(i);
  };
  const float binWidth = setting("sampling_rate") / 2 / static_cast<float>(bins - 1);
  Tensor triangles = Tensor::zeros(DType::F32, {bins, bands});
  for (int64_t bin = 1; bin < bins; ++bin) {
    const float mel = melOf(binWidth * static_cast<float>(bin));
    for (int64_t band = 0; band < bands; ++band) {
      const float rising = (mel - edge(band)) / (edge(band + 1) - edge(band));
      const float falling = (edge(band + 2) - mel) / (edge(band + 2) - edge(band + 1));
      triangles.setDouble(bin * bands + band, std::max(0.0F, std::min(rising, falling)));
    }
  }
  return triangles;
}

/// The floor lies `top_db` below the loudest entry of the whole batch.
Term decibelsOf(const Term& power, const Config& settings) {
  const double least = settings.at("min_power").real();
  const double reference = std::max(std::abs(settings.at("ref_power").real()), least);
  const Term level =
      atLeast(power, least).apply(Op::Log) * (10 / std::numbers::ln10) - 10 * std::log10(reference);
  const Term loudest = level.reduce(Op::ReduceMax, countingFrom(0, level->rank()));
  return level.apply(Op::Max, loudest - settings.at("top_db").real());
}

Term powerOf(Builder& b, Value* real, Value* imaginary) {
  return Term{b, real} * real + Term{b, imaginary} * imaginary;
}

KerasTensors lowerMelSpectrogram(Call& call) {
  Builder& b = call.b;
  const KerasTensor z = centredTransform({b, call.floats(1)}, call.config, /*padsEnds=*/true);
  Term power = powerOf(b, z.value, z.imaginary);
  if (const double exponent = call.config.at("mag_exp").real(); exponent != 2) {
    power = power.apply(Op::Sqrt);
    if (exponent != 1) power = power.apply(Op::Pow, exponent);
  }
  const Tensor triangles = melTriangles(call.config, call.config["fft_length"].integer() / 2 + 1);
  Term bands = power.apply(Op::MatMul, b.constant(triangles.cast(call.dtype())));
  if (call.config["power_to_db"].flag(true)) bands = decibelsOf(bands, call.config);
  return Call::droppingMask(b.moveAxis(bands, bands->rank() - 1, bands->rank() - 2));
}

Slots spectrogramSlots(const LayerSpec& layer, Version /*version*/) {
  const Config& mode = layer.config()["mode"];
  return numberedSlots(mode.says("real") || mode.says("imag") ? 1 : 2);
}

/// `real` and `imaginary` are [rows, bins, frames].
Term spectrogramFrom(const Term& real, Value* imaginary, const std::string& mode) {
  constexpr double kEpsilon = 1e-7;
  Builder& b = real.builder();
  if (mode == "angle") return tf::atan2(real.with(imaginary), real);
  if (mode == "stft") return real.with(b.concat({real, imaginary}, 1));
  const Term power = powerOf(b, real, imaginary);
  if (mode == "psd") {
    // Each bin but the outermost also stands for its mirror image.
    std::vector<double> counts(staticSize(real, 1), 2.0);
    counts.front() = counts.back() = 1;
    return power * b.constant(Tensor::fromDoubles(real->dtype(), {std::ssize(counts), 1}, counts));
  }
  const Term magnitude = atLeast(power, kEpsilon).apply(Op::Sqrt);
  if (mode != "magnitude" && mode != "log") unsupported("its mode is {}", mode);
  return mode == "log" ? magnitude.apply(Op::Log) : magnitude;
}

/// The transform is two convolutions, whose kernels may have been trained.
KerasTensors lowerSpectrogram(Call& call) {
  Builder& b = call.b;
  const Config& config = call.config;
  const int64_t width = frameSize(config.at("frame_length"));
  const int64_t bins = config["fft_length"].integer(powerOfTwoFrom(width)) / 2 + 1;
  const Window window{{width},
                      perAxis(config["frame_step"], 1, std::max<int64_t>(width / 2, 1)),
                      {1},
                      config["padding"].says("same") ? "same" : "valid"};
  Value* x = toChannelsFirst(call, call.floatsOfRank(3));
  const bool isMono = staticSize(x, 1) == 1;
  Value* rows = isMono ? x : b.unsqueeze(mergeLeadingAxes(b, x), {1});
  const auto part = [&](size_t slot) {
    return Term{b, convolve(call, rows, call.weight(slot, {width, 1, bins}), window, nullptr)};
  };
  Term y = part(0);
  if (call.layer.slots.size() == 2) y = spectrogramFrom(y, part(1), config.at("mode").text());
  if (!config["expand_dims"].flag())
    return Call::droppingMask(
        fromChannelsFirst(call, isMono ? y : b.mergeAxes(splitLeadingAxis(b, y, x), 1)));
  return Call::droppingMask(
      b.transpose(isMono ? b.unsqueeze(y, {1}) : splitLeadingAxis(b, y, x),
                  call.channelsFirst() ? Ints{0, 1, 3, 2} : Ints{0, 3, 2, 1}));
}

constexpr OperationKind kSignalOperations[] = {
    {{"", cepstrum}, "signal.mfccs_from_log_mel_spectrograms"},
    {{"", discreteCosines}, "signal.dct"},
    {{"", complexTransform<true>}, "signal.ifft"},
    {{"", inverseShortTimeTransform}, "signal.inverse_stft"},
    {{"", overlapAndAdd}, "signal.overlap_and_add"},
    {{"", shortTimeTransform}, "signal.stft"},
    {{"ExtractSequences", frame}, "signal.frame"},
    {{"FFT", complexTransform<false>}, "signal.fft"},
    {{"IRFFT", inverseRealTransform}},
    {{"RFFT", realTransform}},
    {{"STFT", kerasShortTimeTransform}},
};

constexpr LayerKind kSignalLayers[] = {
    {"MelSpectrogram", lowerMelSpectrogram},
    {"STFTSpectrogram", lowerSpectrogram, spectrogramSlots},
};

}  // namespace

std::span<const OperationKind> signalOperations() { return kSignalOperations; }
std::span<const LayerKind> signalLayers() { return kSignalLayers; }

}  // namespace cellfuse::keras
