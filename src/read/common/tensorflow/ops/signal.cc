// Complex arithmetic and Fourier transforms. A complex tensor is held as a real one with a last
// axis (real part, imaginary part).

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/query.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/term.h"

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

Result<Values> lowerComplex(Builder& b, const TfNode& node) {
  const Term re(b, node.input(0));
  const Term im(b, node.input(1));
  if (re->shape().sameAs(im->shape())) return Values{pack(b, {re, im})};
  return Values{
      pack(b, {re.apply(Op::Expand, b.shapeOf(im)), im.apply(Op::Expand, b.shapeOf(re))})};
}

template <int part>
Result<Values> lowerPart(Builder& b, const TfNode& node) {
  return Values{partOf(b, node.input(0), part)};
}

Result<Values> lowerModulus(Builder& b, const TfNode& node) {
  return Values{squaredModulus(unpack(b, node.input(0))).apply(Op::Sqrt)};
}

Result<Values> lowerAngle(Builder& b, const TfNode& node) {
  const Complex x = unpack(b, node.input(0));
  return Values{atan2(x.im, x.re)};
}

Result<Values> lowerConj(Builder& b, const TfNode& node) {
  return Values{pack(b, conjugate(unpack(b, node.input(0))))};
}

Result<Values> castComplex(Builder& b, const TfNode& node) {
  const DType to = node.typeAttr("DstT");
  if (!isComplex(to)) {
    CF_TRY(node.numericType("DstT"));
    if (to == DType::Bool) return node.unsupported("a cast from complex to bool");
    return Values{partOf(b, node.input(0), 0).cast(to)};
  }
  const Term x = Term(b, node.input(0)).cast(partTypeOf(to));
  return Values{isComplex(node.typeAttr("SrcT")) ? x : pack(b, {x, zerosLike(b, x)})};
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

Result<int> signalAxis(const TfNode& node, bool isPacked) {
  CF_ASSIGN(const int rank, node.rank(0));
  if (rank <= isPacked) return node.malformed("its input is a scalar");
  return rank - 1 - isPacked;
}

Result<Values> lowerRfft(Builder& b, const TfNode& node) {
  CF_ASSIGN(const int axis, signalAxis(node, false));
  const Term length = elementOf(b, node.input(1), 0);
  const Term x(b, fitAxis(b, node.input(0), axis, length));
  const std::optional<int64_t> n = constantInt(length);
  if (n && suitsMatrix(n)) return Values{pack(b, Transform{*n, false, true}.times(b, x, *n))};
  return Values{dft(b, b.unsqueeze(x, {-1}), {{"onesided", 1}})};
}

Result<Values> lowerIrfft(Builder& b, const TfNode& node) {
  CF_ASSIGN(const int axis, signalAxis(node, true));
  const Term length = elementOf(b, node.input(1), 0);
  const Term bins = length / 2 + 1;
  Complex x = unpack(b, node.input(0));
  x = {{b, fitAxis(b, x.re, axis, bins)}, {b, fitAxis(b, x.im, axis, bins)}};
  const std::optional<int64_t> n = constantInt(length);
  if (n && suitsMatrix(n)) {
    const Transform transform{*n, true, true};
    return Values{transform.times(b, x, transform.bins()).re};
  }
  // The other half of the spectrum is the conjugate of this one, mirrored.
  const auto completed = [&](Term half, Term mirrored) {
    Value* rest = b.sliceBetween(mirrored, axis, length.like(1), length - bins + 1);
    return Term(b, b.concat({half, b.flip(rest, axis)}, axis));
  };
  Value* spectrum = pack(b, {completed(x.re, x.re), completed(x.im, -x.im)});
  return Values{partOf(b, dft(b, spectrum, {{"inverse", 1}}), 0)};
}

template <bool isInverse>
Result<Values> lowerFft(Builder& b, const TfNode& node) {
  CF_ASSIGN(const int axis, signalAxis(node, true));
  Value* x = node.input(0);
  const std::optional<int64_t> n = constantInt(b.sizeOf(x, axis));
  if (n && suitsMatrix(n))
    return Values{pack(b, Transform{*n, isInverse, false}.times(b, unpack(b, x), *n))};
  return Values{dft(b, x, {{"inverse", isInverse}})};
}

// An operator that treats both parts alike. Its complex inputs are those from `first` up to `end`,
// which counts from the back unless it is positive.
struct Partwise {
  std::string_view op;
  int first;
  int end;
};

constexpr Partwise kPartwise[] = {
    {"Add", 0, 0},       {"AddN", 0, 0},       {"AddV2", 0, 0},        {"BroadcastTo", 0, 1},
    {"ConcatV2", 0, -1}, {"ExpandDims", 0, 1}, {"Fill", 1, 2},         {"GatherNd", 0, 1},
    {"GatherV2", 0, 1},  {"Mean", 0, 1},       {"Neg", 0, 1},          {"Pack", 0, 0},
    {"Pad", 0, 1},       {"PadV2", 0, 0},      {"Reshape", 0, 1},      {"ReverseV2", 0, 1},
    {"Select", 1, 3},    {"SelectV2", 1, 3},   {"Slice", 0, 1},        {"Split", 1, 2},
    {"SplitV", 0, 1},    {"Squeeze", 0, 1},    {"StridedSlice", 0, 1}, {"Sub", 0, 0},
    {"Sum", 0, 1},       {"Tile", 0, 1},       {"Transpose", 0, 1},    {"Unpack", 0, 1},
    {"ZerosLike", 0, 1},
};

Result<Values> lowerOnPart(Builder& b, const TfNode& node, const Lowering& real,
                           const Partwise& row, int part) {
  Values inputs = node.inputs();
  const int end = row.end > 0 ? row.end : node.inputCount() + row.end;
  for (int i = row.first; i < end; ++i)
    if (!isInteger(inputs[i]->dtype())) inputs[i] = partOf(b, inputs[i], part);
  return real.lower(b, node.withInputs(inputs));
}

Result<Values> lowerPartwise(Builder& b, const TfNode& node, const Lowering& real,
                             const Partwise& row) {
  CF_ASSIGN(Values results, lowerOnPart(b, node, real, row, 0));
  CF_ASSIGN(const Values imaginary, lowerOnPart(b, node, real, row, 1));
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = pack(b, {{b, results[i]}, {b, imaginary[i]}});
  return results;
}

constexpr Lowering kLowerings[] = {
    {"Angle", 1, lowerAngle},  {"Complex", 2, lowerComplex}, {"ComplexAbs", 1, lowerModulus},
    {"Conj", 1, lowerConj},    {"FFT", 1, lowerFft<false>},  {"IFFT", 1, lowerFft<true>},
    {"IRFFT", 2, lowerIrfft},  {"Imag", 1, lowerPart<1>},    {"RFFT", 2, lowerRfft},
    {"Real", 1, lowerPart<0>},
};

}  // namespace

Lowerings signalLowerings() { return kLowerings; }

Result<Values> lowerOnComplex(Builder& b, const TfNode& node, const Lowering& real) {
  const std::string& op = node.op();
  if (op == "Cast") return castComplex(b, node);
  if (std::ranges::count(kLowerings, real.op, &Lowering::op) > 0) return real.lower(b, node);
  if (op == "Shape" || op == "ShapeN" || op == "Size" || op == "Rank")
    return lowerOnPart(b, node, real, {op, 0, 0}, 0);
  if (const auto* row = std::ranges::find(kPartwise, real.op, &Partwise::op);
      row != std::end(kPartwise))
    return lowerPartwise(b, node, real, *row);

  const auto input = [&](int index) { return unpack(b, node.input(index)); };
  if (op == "Mul") return Values{pack(b, input(0) * input(1))};
  if (op == "Square") return Values{pack(b, input(0) * input(0))};
  if (op == "RealDiv" || op == "Div") {
    const Complex product = input(0) * conjugate(input(1));
    const Term norm = squaredModulus(input(1));
    return Values{pack(b, {product.re / norm, product.im / norm})};
  }
  if (op == "Exp") {
    const Complex x = input(0);
    const Term modulus = x.re.apply(Op::Exp);
    return Values{pack(b, {modulus * x.im.apply(Op::Cos), modulus * x.im.apply(Op::Sin)})};
  }
  return node.unsupported("complex numbers");
}

}  // namespace cellfuse::tf
