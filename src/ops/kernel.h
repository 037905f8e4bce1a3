#pragma once

#include <functional>
#include <span>
#include <stdexcept>

#include "ops/interpreter.h"

// What the interpreter's kernels share.

namespace cellfuse::ops {

/// Thrown by a kernel that cannot run. The interpreter turns it into a refusal.
struct CannotRun : std::runtime_error {
  CannotRun(const char* why, bool isInvalid) : std::runtime_error(why), isInvalid(isInvalid) {}

  /// No runtime would take these operands. If false, only our kernel falls short.
  bool isInvalid;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw CannotRun(otherwise, true);
}

inline void requireSupport(bool condition, const char* otherwise) {
  if (!condition) throw CannotRun(otherwise, false);
}

using Doubles = std::vector<double>;

/// One run of an operator.
struct Call {
  Op operation;
  const Attributes& attributes;
  const std::vector<const Tensor*>& operands;
  int resultCount;
  Budget& budget;

  // What a view reads.
  Op op() const { return operation; }
  const Attributes& attrs() const { return attributes; }
  int operandCount() const { return static_cast<int>(operands.size()); }
  const Tensor* operand(int index) const {
    return index < operandCount() ? operands[index] : nullptr;
  }

  /// An operand that must be present.
  const Tensor& operator[](int index) const;
  /// The attribute "axis" of the first operand, counted from the front.
  int axis() const;
  /// Within the budget, and of a dtype whose elements are whole bytes.
  Tensor allocate(DType dtype, const Ints& dims) const;
  Tensor make(DType dtype, const Ints& dims, const Doubles& elements) const;
  /// Counts arithmetic operations against the budget.
  void spend(double operations) const;
  /// Where runtimes give different results, folding must leave the choice to them.
  void requireAgreement(bool condition, const char* otherwise) const {
    requireSupport(condition || !budget.isFolding, otherwise);
  }
  /// Runs another operator as a part of this one.
  Tensor run(Op other, const std::vector<const Tensor*>& tensors,
             const Attributes& attrs = {}) const;
};

// An operand that must be present, as what a kernel needs.
const Tensor& numeric(const Tensor* operand);
const Tensor& floats(const Tensor* operand);
Ints integers(const Tensor* operand);
double number(const Tensor* operand);

/// Runtimes disagree about a number that an integer type cannot hold: some wrap, and some saturate.
void requireInRange(const Call& call, DType dtype, double value);
int checkedAxis(int64_t axis, int rank);
Ints checkedAxes(const std::optional<Ints>& axes);
/// Counted from the front.
int64_t checkedIndex(int64_t index, int64_t size);
Ints broadcastDims(const Ints& a, const Ints& b);
/// The elements in their order, under other sizes.
Tensor withDims(const Tensor& x, const Ints& dims);
/// Element i of the result is x's at offset + i . strides.
Tensor strided(const Call& call, const Tensor& x, const Ints& dims, int64_t offset,
               const Ints& strides);
Tensor broadcastTo(const Call& call, const Tensor& x, const Ints& dims);
Tensor transposed(const Call& call, const Tensor& x, const Ints& perm);
/// A vector with the unit axes that make it broadcast along `axis` of `rank` axes.
Tensor alongAxis(const Tensor& vector, int axis, int rank);
void copyElements(Tensor& to, int64_t at, const Tensor& from, int64_t start, int64_t count = 1);

/// Maps each lane, which is the elements that differ only along `axes`, to another.
using LaneFunction = std::function<void(std::span<const double> from, std::span<double> to)>;
/// The result has the `sizes` on those axes.
Tensor mapLanes(const Call& call, const Tensor& x, const Ints& axes, const Ints& sizes, DType dtype,
                const LaneFunction& function);
/// The same, for a result of x's type.
Tensor mapLanes(const Call& call, const Tensor& x, const Ints& axes, const LaneFunction& function);

/// Moves `position` to the next in row-major order.
void advance(Ints& position, const Ints& dims);

/// A tensor seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Ints& dims, int axis);
  int64_t at(int64_t o, int64_t k, int64_t i) const { return (o * size + k) * inner + i; }

  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

}  // namespace cellfuse::ops
