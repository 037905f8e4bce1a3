#include "targets/lower/signal.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/query.h"
#include "targets/lower/expansions.h"

namespace cellfuse::lowering {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// The most elements of a constant that is made here.
constexpr int64_t kLargestTable = int64_t{1} << 25;

// [inputs * parts, outputs * outputParts], with real and imaginary parts side by side.
Tensor matrixOf(const Transform& transform, DType dtype) {
  const int64_t parts = transform.parts;
  const auto length = static_cast<double>(transform.length);
  Tensor matrix = Tensor::uninitialized(
      dtype, {transform.inputs() * parts, transform.outputs() * transform.outputParts()});
  int64_t element = 0;
  for (int64_t j = 0; j < transform.inputs(); ++j) {
    // A bin of a one-sided spectrum stands for its mirror image too.
    const bool isMirrored = transform.givesReals() && j != 0 && 2 * j != transform.length;
    const double weight = (isMirrored ? 2 : 1) / (transform.inverse ? length : 1);
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t k = 0; k < transform.outputs(); ++k) {
        const double turns = static_cast<double>(j * k % transform.length) / length;
        const double real = weight * std::cos(kTurn * turns);
        const double imaginary = weight * std::sin(kTurn * turns) * (transform.inverse ? 1 : -1);
        matrix.setDouble(element++, part == 0 ? real : -imaginary);
        if (!transform.givesReals()) matrix.setDouble(element++, part == 0 ? imaginary : real);
      }
    }
  }
  return matrix;
}

Value* fourier(Builder& b, const Node& node, bool hasBuiltin) {
  const std::optional<Transform> found = transformOf(node);
  if (!found || (hasBuiltin && node.operand(0)->dtype() != DType::F32)) return nullptr;
  const Transform& transform = *found;
  const bool isFast = hasBuiltin && transform.parts == 1 && transform.oneSided &&
                      !transform.inverse && transform.length > 1 &&
                      std::has_single_bit(static_cast<uint64_t>(transform.length));
  if (isFast && node.operand(0)->rank() == 3 && op::DFT(node).axis() == 1 && !node.operand(1))
    return nullptr;
  if (!isFast && transform.inputs() * transform.parts * transform.outputs() * 2 > kLargestTable)
    return nullptr;
  return transformRows(b, node, transform, [&](Value* x) {
    return isFast
               ? b.add(Op::DFT, {b.reshape(x, {-1, transform.length, 1}), nullptr, b.intScalar(1)},
                       {{"onesided", 1}})
               : b.add(Op::MatMul, {b.reshape(x, {-1, transform.inputs() * transform.parts}),
                                    b.constant(matrixOf(transform, x->dtype()))});
  });
}

Value* shortTimeFourier(Builder& b, const Node& node) {
  Value* signal = node.operand(0);
  const op::STFT given(node);
  Value* window = given.window();
  if (signal->rank() != 3 || (!window && !given.frameLength())) return nullptr;
  const Term step(b, b.reshape(b.cast(node.operand(1), DType::I64), {}));
  const Term length(
      b, window ? b.sizeOf(window, 0) : b.reshape(b.cast(given.frameLength(), DType::I64), {}));
  const Term starts = positions((sizeOf(b, signal, 1) - length) / step + 1) * step;
  Term frames(
      b, b.add(Op::Gather, {signal, starts.unsqueeze({1}) + positions(length)}, {{"axis", 1}}));
  if (window) frames = frames * Term(b, window).unsqueeze({1});
  return b.add(Op::DFT, {frames, nullptr, b.intScalar(2)}, {{"onesided", given.isOneSided()}});
}

}  // namespace

std::optional<Transform> transformOf(const Node& dft) {
  const Value* x = dft.operand(0);
  const op::DFT given(dft);
  const std::optional<int> axis = given.axis();
  const Dim parts = x->shape()[-1];
  if ((x->dtype() != DType::F32 && x->dtype() != DType::F64) || !axis || *axis == x->rank() - 1 ||
      (!parts.is(1) && !parts.is(2)) || dft.attrs().has(kPrimitiveMark))
    return std::nullopt;
  Transform transform{0, given.isInverse(), given.isOneSided(), parts.value()};
  const Dim size = x->shape()[*axis];
  const Dim length = given.length()           ? scalarContents(given.length())
                     : transform.givesReals() ? 2 * (size - 1)
                                              : size;
  if (!length.isConstant() || length.value() < 1 || length.value() > kLargestTable)
    return std::nullopt;
  transform.length = length.value();
  return transform;
}

Value* transformRows(Builder& b, const Node& dft, const Transform& transform,
                     const std::function<Value*(Value*)>& compute) {
  const int rank = dft.operand(0)->rank();
  const int axis = op::DFT(dft).axis().value_or(0);
  Value* x = b.moveAxis(dft.operand(0), axis, rank - 2);
  Value* leading = b.slice(b.shapeOf(x), 0, 0, rank - 2);
  if (!x->shape()[rank - 2].is(transform.inputs())) {
    const Term missing = static_cast<double>(transform.inputs()) - sizeOf(b, x, rank - 2);
    x = b.add(Op::Pad, {x, b.shapeFrom({b.ints(Ints(2 * rank - 2, 0)), missing, b.ints({0})})});
  }
  Value* y =
      reshapeTo(b, compute(x), {leading, b.ints({transform.outputs(), transform.outputParts()})});
  return y->rank() == rank ? b.moveAxis(y, rank - 2, axis) : nullptr;
}

Value* fourierByMatrix(Builder& b, const Node& dft) { return fourier(b, dft, false); }

Values expandSignal(Builder& b, const Node& node) {
  if (node.is(Op::DFT)) return only(fourier(b, node, true));
  return only(node.is(Op::STFT) ? shortTimeFourier(b, node) : nullptr);
}

}  // namespace cellfuse::lowering
