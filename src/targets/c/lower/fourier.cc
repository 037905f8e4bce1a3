// The kernel has one transform: forward and complex. The others are arithmetic around it, which
// stays in the graph, where the whole-model check sees it.

#include <cmath>
#include <complex>
#include <numbers>

#include "targets/c/lower/lower.h"
#include "targets/lower/expansions.h"

namespace cellfuse::c_writer {
namespace {

using namespace lowering;

// Below this a matrix is faster.
constexpr int64_t kShortestFft = 64;

/// Both are [rows, n].
struct Planes {
  Term re, im;
};

std::complex<double> rootOfUnity(int64_t k, int64_t n) {
  return std::polar(1.0,
                    -2 * std::numbers::pi * static_cast<double>(k % n) / static_cast<double>(n));
}

// [rows, n, 2], which the emitter still holds as two planes.
Value* interleaved(const Planes& z) {
  Builder& b = z.re.builder();
  return b.transpose(b.concat({z.re.unsqueeze({1}), z.im.unsqueeze({1})}, 1), {0, 2, 1});
}

Planes planesOf(Builder& b, Value* pairs) {
  return {{b, b.pick(pairs, 2, 0)}, {b, b.pick(pairs, 2, 1)}};
}

Planes forward(const Planes& z) {
  Builder& b = z.re.builder();
  return planesOf(b,
                  b.add(Op::DFT, {interleaved(z), nullptr, b.intScalar(1)}, {{kPrimitiveMark, 1}}));
}

// Without the division by the length.
Planes backward(const Planes& z) {
  const Planes swapped = forward({z.im, z.re});
  return {swapped.im, swapped.re};
}

// Takes a spectrum of n / 2 + 1 bins to that of its even and odd samples, or back:
// y[k] = p z[k] + q conj(z[n / 2 - k]), where p, q = (1 -+ i w^k) / 2 or their conjugates.
Planes untangled(const Planes& z, int64_t n, bool isInverse) {
  Builder& b = z.re.builder();
  const int64_t bins = n / 2 + 1;
  // The factors of re, im, and the mirrored re and im, for each part of y.
  std::vector<double> factors[2][4];
  for (int64_t k = 0; k < bins; ++k) {
    const std::complex<double> turned = std::complex<double>(0, 1) * rootOfUnity(k, n);
    const double scale = isInverse ? 1 / static_cast<double>(n) : 0.5;
    const std::complex<double> p = (isInverse ? std::conj(1.0 - turned) : 1.0 - turned) * scale;
    const std::complex<double> q = (isInverse ? std::conj(1.0 + turned) : 1.0 + turned) * scale;
    // A real signal has no imaginary part in its first and last bins.
    const bool isEnd = k == 0 || k == bins - 1;
    const double reads = isEnd && isInverse ? 0 : 1;
    const double writes = isEnd && !isInverse ? 0 : 1;
    const double all[2][4] = {{p.real(), -p.imag() * reads, q.real(), q.imag() * reads},
                              {p.imag() * writes, p.real() * reads * writes, q.imag() * writes,
                               -q.real() * reads * writes}};
    for (int i = 0; i < 8; ++i) factors[i / 4][i % 4].push_back(all[i / 4][i % 4]);
  }
  const Term inputs[] = {z.re, z.im, {b, b.flip(z.re, 1)}, {b, b.flip(z.im, 1)}};
  const auto sumFor = [&](int part) {
    const auto term = [&](int i) {
      return inputs[i] * b.constant(Tensor::fromDoubles(DType::F32, {bins}, factors[part][i]));
    };
    return (term(0) + term(1)) + (term(2) + term(3));
  };
  return {sumFor(0), sumFor(1)};
}

// The even and the odd samples are the two parts of a signal of half the length.
Planes spectrumOfReals(const Term& x, int64_t n) {
  Builder& b = x.builder();
  const Planes z = forward(planesOf(b, b.splitAxis(x, 1, n / 2, 2)));
  const auto wrapped = [&](const Term& part) {
    return Term(b, b.concat({part, b.slice(part, 1, 0, 1)}, 1));
  };
  return untangled({wrapped(z.re), wrapped(z.im)}, n, false);
}

Value* realsOfSpectrum(const Planes& spectrum, int64_t n) {
  Builder& b = spectrum.re.builder();
  const Planes z = untangled(spectrum, n, true);
  const Planes x = backward({{b, b.slice(z.re, 1, 0, n / 2)}, {b, b.slice(z.im, 1, 0, n / 2)}});
  return b.unsqueeze(b.mergeAxes(interleaved(x), 1), {2});
}

bool suitsFft(int64_t n, bool isReal) {
  return n >= kShortestFft && !radicesOf(n).empty() && (!isReal || n % 2 == 0);
}

// `x` is [rows, inputs, parts].
Value* transformed(Builder& b, Value* x, const Transform& transform) {
  const int64_t n = transform.length;
  const bool isReal = x->shape()[2].is(1);
  const Term re(b, b.pick(x, 2, 0));
  if (isReal && transform.oneSided && !transform.inverse && n % 2 == 0)
    return interleaved(spectrumOfReals(re, n));
  const Planes z{re, {b, isReal ? b.fill(b.shapeOf(re), DType::F32, 0) : b.pick(x, 2, 1)}};
  if (transform.givesReals()) return realsOfSpectrum(z, n);
  const Planes y = transform.inverse ? backward(z) : forward(z);
  const double divisor = transform.inverse ? static_cast<double>(n) : 1;
  return b.slice(interleaved({y.re / divisor, y.im / divisor}), 1, 0, transform.outputs());
}

// The factor of each row, if every row of `matrix` is a multiple of the same row of a DFT's real or
// imaginary part. TensorFlow's short transforms are read as such matrices, and exporters write
// them.
std::optional<std::vector<double>> rowFactorsOf(const Tensor& matrix, int64_t n, bool isImaginary) {
  std::vector<double> wave;
  for (int64_t k = 0; k < n; ++k)
    wave.push_back(isImaginary ? rootOfUnity(k, n).imag() : rootOfUnity(k, n).real());
  std::vector<double> factors;
  for (int64_t j = 0; j < matrix.dim(0); ++j) {
    const std::span<const float> row =
        matrix.data<float>().subspan(j * matrix.dim(1), matrix.dim(1));
    double product = 0;
    double energy = 0;
    for (int64_t k = 0; k < matrix.dim(1); ++k) {
      product += row[k] * wave[j * k % n];
      energy += wave[j * k % n] * wave[j * k % n];
    }
    // A row of zeros takes any factor, and that of its neighbour keeps them all equal.
    const double factor = energy > 0.5 ? static_cast<float>(product / energy)
                          : j > 0      ? factors.back()
                                       : 1;
    for (int64_t k = 0; k < matrix.dim(1); ++k)
      if (!(std::abs(row[k] - factor * wave[j * k % n]) <= 2e-7 * std::abs(factor)))
        return std::nullopt;
    factors.push_back(factor);
  }
  return factors;
}

Value* productByFft(Builder& b, const Node& node) {
  const Tensor* matrix = node.operand(1)->constant();
  Value* x = node.operand(0);
  if (!matrix || matrix->rank() != 2 || matrix->dtype() != DType::F32 || x->rank() < 1)
    return nullptr;
  const int64_t rows = matrix->dim(0);
  const int64_t columns = matrix->dim(1);
  const int64_t n = std::max(rows, columns);
  const int64_t bins = n / 2 + 1;
  if (!suitsFft(n / 2, false) || n % 2 != 0 || (columns != bins && columns != n) || rows < bins)
    return nullptr;
  for (const bool isImaginary : {false, true}) {
    const std::optional<std::vector<double>> factors = rowFactorsOf(*matrix, n, isImaginary);
    if (!factors) continue;
    Term flat(b, b.reshape(x, {-1, rows}));
    if (const Tensor scales = Tensor::fromDoubles(DType::F32, {rows}, *factors);
        scales.splat() != 1.0)
      flat = flat * b.constant(scales);
    if (rows < n) flat = b.add(Op::Pad, {flat, b.ints({0, 0, 0, n - rows})});
    const Planes spectrum = spectrumOfReals(flat, n);
    Term y = isImaginary ? spectrum.im : spectrum.re;
    const Term mirrored(b, b.flip(b.slice(y, 1, 1, bins - 1), 1));
    if (columns == n) y = b.concat({y, isImaginary ? -mirrored : mirrored}, 1);
    return reshapeTo(b, y, {b.slice(b.shapeOf(x), 0, 0, x->rank() - 1), b.ints({columns})});
  }
  return nullptr;
}

}  // namespace

Ints radicesOf(int64_t length) {
  Ints radices;
  for (const int64_t radix : {4, 2, 3, 5, 7})
    for (; length % radix == 0 && length > 1; length /= radix) radices.push_back(radix);
  return length == 1 ? radices : Ints();
}

Values expandByFft(Builder& b, const Node& node) {
  if (node.is(Op::MatMul)) return only(productByFft(b, node));
  if (node.is(Op::STFT)) return expandSignal(b, node);
  const std::optional<Transform> transform = node.is(Op::DFT) ? transformOf(node) : std::nullopt;
  if (!transform) return {};
  if (node.operand(0)->dtype() != DType::F32 ||
      !suitsFft(transform->length, transform->givesReals()))
    return only(fourierByMatrix(b, node));
  return only(transformRows(b, node, *transform, [&](Value* rows) {
    return transformed(b, b.reshape(rows, {-1, transform->inputs(), transform->parts}), *transform);
  }));
}

}  // namespace cellfuse::c_writer
