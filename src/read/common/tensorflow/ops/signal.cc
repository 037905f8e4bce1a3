// Complex arithmetic, Fourier transforms and audio features. A complex tensor is held as a real one
// with a last axis (real part, imaginary part).

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "ir/indexing.h"
#include "ops/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"
#include "support/words.h"

namespace cellfuse::tf {
namespace {

// Up to this length a transform is a matrix product, which every runtime has and computes well.
constexpr int64_t kLongestMatrixTransform = 1024;

struct Complex {
  Term re;
  Term im;
};

Complex operator*(const Complex& x, const Complex& y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
Complex conjugate(const Complex& x) { return {x.re, -x.im}; }
Term squaredModulus(const Complex& x) { return x.re * x.re + x.im * x.im; }

Value* pack(Builder& b, const Complex& x) {
  return b.concat({b.unsqueeze(x.re, {-1}), b.unsqueeze(x.im, {-1})}, -1);
}

// Looks through what pack() emits, so that chains of complex operators never interleave the parts.
Term partOf(Builder& b, Value* packed, int part) {
  const Node* concat = packed->producer(Op::Concat);
  const Node* unsqueeze = concat && concat->operandCount() == 2
                              ? concat->operand(part)->producer(Op::Unsqueeze)
                              : nullptr;
  return {b, unsqueeze ? unsqueeze->operand(0) : b.pick(packed, -1, part)};
}

Complex unpack(Builder& b, Value* packed) { return {partOf(b, packed, 0), partOf(b, packed, 1)}; }

Term zerosLike(Builder& b, Value* x) { return {b, b.fill(b.shapeOf(x), x->dtype(), 0)}; }

Values lowerComplex(Builder& b, const TfNode& node) {
  const Term re(b, node.input(0));
  const Term im(b, node.input(1));
  if (re->shape().sameAs(im->shape())) return {pack(b, {re, im})};
  return {pack(b, {re.apply(Op::Expand, b.shapeOf(im)), im.apply(Op::Expand, b.shapeOf(re))})};
}

template <int part>
Values lowerPart(Builder& b, const TfNode& node) {
  return {partOf(b, node.input(0), part)};
}

Values lowerModulus(Builder& b, const TfNode& node) {
  return {squaredModulus(unpack(b, node.input(0))).apply(Op::Sqrt)};
}

Values lowerAngle(Builder& b, const TfNode& node) {
  const Complex x = unpack(b, node.input(0));
  return {atan2(x.im, x.re)};
}

Values lowerConj(Builder& b, const TfNode& node) {
  return {pack(b, conjugate(unpack(b, node.input(0))))};
}

Values castComplex(Builder& b, const TfNode& node) {
  const DType to = node.typeAttr("DstT");
  if (!isComplex(to)) {
    node.numericType("DstT");  // Refuses any other type.
    if (to == DType::Bool) node.unsupported("a cast from complex to bool");
    return {partOf(b, node.input(0), 0).cast(to)};
  }
  const Term x = Term(b, node.input(0)).cast(partTypeOf(to));
  return {isComplex(node.typeAttr("SrcT")) ? x : pack(b, {x, zerosLike(b, x)})};
}

/// A real matrix for one transform, from the parts of its input to those of its result.
struct Transform {
  int64_t length;
  bool isInverse;
  bool isReal;  // The signal is real, so its spectrum has only length / 2 + 1 bins.

  int64_t bins() const { return isReal ? length / 2 + 1 : length; }

  // The cosines, or the sines, that map the first `rows` inputs to the results.
  Value* matrix(Builder& b, DType dtype, int64_t rows, bool sines) const {
    const int64_t columns = isInverse ? length : bins();
    Tensor matrix = Tensor::uninitialized(dtype, {rows, columns});
    for (int64_t row = 0; row < rows; ++row) {
      double scale = isInverse ? 1 / static_cast<double>(length) : 1;
      if (isInverse && isReal && row > 0 && 2 * row < length) scale *= 2;  // For its mirror image.
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t turn = row * column % length;
        const double angle = (isInverse ? 2 : -2) * std::numbers::pi * static_cast<double>(turn) /
                             static_cast<double>(length);
        const double sine = 2 * turn % length == 0 ? 0 : std::sin(angle);
        matrix.setDouble(row * columns + column, scale * (sines ? sine : std::cos(angle)));
      }
    }
    return b.constant(matrix);
  }

  Complex times(Builder& b, Term x, int64_t rows) const {
    return {x.apply(Op::MatMul, matrix(b, x->dtype(), rows, false)),
            x.apply(Op::MatMul, matrix(b, x->dtype(), rows, true))};
  }

  Complex times(Builder& b, const Complex& x, int64_t rows) const {
    const Complex re = times(b, x.re, rows);
    const Complex im = times(b, x.im, rows);
    return {re.re - im.im, re.im + im.re};
  }
};

bool suitsMatrix(std::optional<int64_t> length) {
  return length && *length > 0 && *length <= kLongestMatrixTransform;
}

// ONNX's DFT of [..., n, parts], which it takes with exactly one batch axis.
Value* dft(Builder& b, Value* x, Attributes attrs) {
  const int rank = x->rank();
  Value* flat = reshapeTo(b, x, b.shapeFrom({b.intScalar(-1), b.sizeOf(x, -2), b.sizeOf(x, -1)}));
  Value* y = b.add(Op::DFT, {flat, nullptr, b.intScalar(1)}, std::move(attrs));
  return reshapeTo(
      b, y, b.shapeFrom({b.slice(b.shapeOf(x), 0, 0, rank - 2), b.sizeOf(y, 1), b.intScalar(2)}));
}

int signalAxis(const TfNode& node, bool isPacked) {
  const int rank = node.rank(0);
  if (rank <= isPacked) node.malformed("its input is a scalar");
  return rank - 1 - isPacked;
}

// Of the last axis, which is `axis`, padded or cropped to `length`.
Value* realSpectrum(Builder& b, Value* signal, int axis, Value* length) {
  const Term x(b, fitAxis(b, signal, axis, length));
  const std::optional<int64_t> n = constantInt(length);
  if (n && suitsMatrix(n)) return pack(b, Transform{*n, false, true}.times(b, x, *n));
  return dft(b, b.unsqueeze(x, {-1}), {{"onesided", 1}});
}

Values lowerRfft(Builder& b, const TfNode& node) {
  const int axis = signalAxis(node, false);
  return {realSpectrum(b, node.input(0), axis, elementOf(b, node.input(1), 0))};
}

// [samples, channels] -> [channels, frames, bins], under a periodic Hann window.
Values lowerAudioSpectrogram(Builder& b, const TfNode& node) {
  constexpr int64_t kLongestWindow = 1 << 20;
  const int64_t width = node.intAttr("window_size");
  const int64_t stride = node.intAttr("stride");
  if (width < 2 || width > kLongestWindow || stride < 1 || stride > kFarIndex)
    node.malformed("its window or its stride is out of range");
  Tensor window = Tensor::uninitialized(DType::F32, {width});
  for (int64_t i = 0; i < width; ++i)
    window.setDouble(i, 0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) /
                                             static_cast<double>(width)));

  const Term step(b, b.intScalar(stride));
  const Term span = sizeOf(b, node.input(0), 0).apply(Op::Add, b.intScalar(stride - width));
  const Term count = span.apply(Op::Max, span.number(0)) / step;
  const Term starts = Term(b, b.unsqueeze(b.iota(count), {1})) * step;
  Value* samples = starts.apply(Op::Add, b.iota(b.intScalar(width)));
  const Term frames(
      b, b.add(Op::Gather, {b.transpose(node.input(0), {1, 0}), samples}, {{"axis", 1}}));
  Value* length = b.intScalar(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(width))));
  const Term power = squaredModulus(
      unpack(b, realSpectrum(b, frames.apply(Op::Mul, b.constant(window)), 2, length)));
  return {node.boolAttr("magnitude_squared") ? power : power.apply(Op::Sqrt)};
}

Term melOf(Term hertz) { return 1127 * (hertz / 700 + 1).apply(Op::Log); }

// [bins, channels]: triangles that are evenly spaced in mel. The sample rate often comes from the
// audio file, so they are computed in the graph, in double precision as TensorFlow does.
Value* melFilters(Builder& b, const TfNode& node, int64_t channels) {
  const Term rate = asScalarIndex(b, node.input(1)).cast(DType::F64);
  Value* binCount = b.sizeOf(node.input(0), 2);
  const Term binWidth = 0.5 * rate / (Term(b, binCount).cast(DType::F64) - 1);
  const Term bins = Term(b, b.unsqueeze(b.iota(binCount), {1})).cast(DType::F64);
  const Term low = rate.number(node.floatAttr("lower_frequency_limit", 20));
  const Term high = rate.number(node.floatAttr("upper_frequency_limit", 4000));
  const Term isUsed =
      (bins > 0.5 + low / binWidth).apply(Op::And, (bins > high / binWidth).apply(Op::Not));
  const Term spacing = (melOf(high) - melOf(low)) / static_cast<double>(channels + 1);
  const Term positions = (melOf(bins * binWidth) - melOf(low)) / spacing;
  const Term centres = Term(b, b.ints(countingFrom(1, channels))).cast(DType::F64);
  const Term heights = (1 - (positions - centres).apply(Op::Abs)).cast(DType::F32);
  return heights.apply(Op::Relu) * isUsed.cast(DType::F32);
}

// (squared magnitudes: [channels, frames, bins], sample rate)
Values lowerMfcc(Builder& b, const TfNode& node) {
  constexpr int64_t kMostFilters = 4096;
  const int64_t filters = node.intAttr("filterbank_channel_count", 40);
  const int64_t count = node.intAttr("dct_coefficient_count", 13);
  if (count < 1 || count > filters || filters > kMostFilters)
    node.malformed("its numbers of filters and coefficients are out of range");
  Tensor cosines = Tensor::uninitialized(DType::F32, {filters, count});
  const auto n = static_cast<double>(filters);
  for (int64_t row = 0; row < filters; ++row)
    for (int64_t column = 0; column < count; ++column) {
      const double angle = std::numbers::pi * static_cast<double>(column * (2 * row + 1)) / (2 * n);
      cosines.setDouble(row * count + column, std::sqrt(2 / n) * std::cos(angle));
    }
  const Term bands =
      Term(b, node.input(0)).apply(Op::Sqrt).apply(Op::MatMul, melFilters(b, node, filters));
  return {bands.apply(Op::Max, bands.number(1e-12))
              .apply(Op::Log)
              .apply(Op::MatMul, b.constant(cosines))};
}

Values lowerIrfft(Builder& b, const TfNode& node) {
  const int axis = signalAxis(node, true);
  const Term length = elementOf(b, node.input(1), 0);
  const Term bins = length / 2 + 1;
  Complex x = unpack(b, node.input(0));
  x = {{b, fitAxis(b, x.re, axis, bins)}, {b, fitAxis(b, x.im, axis, bins)}};
  const std::optional<int64_t> n = constantInt(length);
  if (n && suitsMatrix(n)) {
    const Transform transform{*n, true, true};
    return {transform.times(b, x, transform.bins()).re};
  }
  // The other half of the spectrum is the conjugate of this one, mirrored.
  const auto completed = [&](Term half, Term mirrored) {
    Value* rest = b.sliceBetween(mirrored, axis, length.number(1), length - bins + 1);
    return Term(b, b.concat({half, b.flip(rest, axis)}, axis));
  };
  Value* spectrum = pack(b, {completed(x.re, x.re), completed(x.im, -x.im)});
  return {partOf(b, dft(b, spectrum, {{"inverse", 1}}), 0)};
}

template <bool isInverse>
Values lowerFft(Builder& b, const TfNode& node) {
  const int axis = signalAxis(node, true);
  Value* x = node.input(0);
  const std::optional<int64_t> n = constantInt(b.sizeOf(x, axis));
  if (n && suitsMatrix(n))
    return {pack(b, Transform{*n, isInverse, false}.times(b, unpack(b, x), *n))};
  return {dft(b, x, {{"inverse", isInverse}})};
}

// An operator that treats both parts alike. Its complex inputs are those from `first` up to `end`,
// which counts from the back unless it is positive.
struct Partwise {
  std::string_view ops;
  int first;
  int end;
};

constexpr Partwise kPartwise[] = {
    {"Add AddN AddV2 Pack PadV2 Sub", 0, 0},
    {"BroadcastTo ExpandDims GatherNd GatherV2 Mean Neg Pad Reshape ReverseV2 Slice SplitV "
     "Squeeze StridedSlice Sum Tile Transpose Unpack ZerosLike",
     0, 1},
    {"ConcatV2", 0, -1},
    {"Fill Split", 1, 2},
    {"Select SelectV2", 1, 3},
};

Values lowerOnPart(Builder& b, const TfNode& node, const Lowering& real, const Partwise& row,
                   int part) {
  Values inputs = node.inputs();
  const int end = row.end > 0 ? row.end : node.inputCount() + row.end;
  for (int i = row.first; i < end; ++i)
    if (!isInteger(inputs[i]->dtype())) inputs[i] = partOf(b, inputs[i], part);
  return real.lower(b, node.withInputs(inputs));
}

Values lowerPartwise(Builder& b, const TfNode& node, const Lowering& real, const Partwise& row) {
  Values results = lowerOnPart(b, node, real, row, 0);
  const Values imaginary = lowerOnPart(b, node, real, row, 1);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = pack(b, {{b, results[i]}, {b, imaginary[i]}});
  return results;
}

constexpr Lowering kSignalLowerings[] = {
    {"Angle", 1, lowerAngle},
    {"Complex", 2, lowerComplex},
    {"ComplexAbs", 1, lowerModulus},
    {"Conj", 1, lowerConj},
    {"FFT", 1, lowerFft<false>},
    {"IFFT", 1, lowerFft<true>},
    {"IRFFT", 2, lowerIrfft},
    {"Imag", 1, lowerPart<1>},
    {"RFFT", 2, lowerRfft},
    {"Real", 1, lowerPart<0>},
    {.ops = "AudioSpectrogram", .inputs = 1, .lower = lowerAudioSpectrogram, .rank = 2},
    {.ops = "Mfcc", .inputs = 2, .lower = lowerMfcc, .rank = 3},
};

}  // namespace

Lowerings signalLowerings() { return kSignalLowerings; }

Values lowerOnComplex(Builder& b, const TfNode& node, const Lowering& real) {
  const std::string& op = node.op();
  if (op == "Cast") return castComplex(b, node);
  if (std::ranges::count(kSignalLowerings, real.ops, &Lowering::ops) > 0)
    return real.lower(b, node);
  if (hasWord("Rank Shape ShapeN Size", op)) return lowerOnPart(b, node, real, {op, 0, 0}, 0);
  for (const Partwise& row : kPartwise)
    if (hasWord(row.ops, op)) return lowerPartwise(b, node, real, row);

  const auto input = [&](int index) { return unpack(b, node.input(index)); };
  if (op == "Mul") return {pack(b, input(0) * input(1))};
  if (op == "Square") return {pack(b, input(0) * input(0))};
  if (op == "RealDiv" || op == "Div") {
    const Complex product = input(0) * conjugate(input(1));
    const Term norm = squaredModulus(input(1));
    return {pack(b, {product.re / norm, product.im / norm})};
  }
  if (op == "Exp") {
    const Complex x = input(0);
    const Term modulus = x.re.apply(Op::Exp);
    return {pack(b, {modulus * x.im.apply(Op::Cos), modulus * x.im.apply(Op::Sin)})};
  }
  node.unsupported("complex numbers");
}

}  // namespace cellfuse::tf
