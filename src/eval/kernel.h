#pragma once

#include <span>

#include "eval/eval.h"

// What the interpreter's kernels share.

namespace cellfuse::kernels {

/// Thrown by a kernel that cannot run on its operands; evaluate() turns it into a refusal.
struct Unsuitable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw Unsuitable(otherwise);
}

struct Call {
  Op op;
  const Attributes& attrs;
  const std::vector<const Tensor*>& operands;
  int resultCount;
  int64_t elementLimit;

  int count() const { return static_cast<int>(operands.size()); }
  bool has(int index) const { return index < count() && operands[index] != nullptr; }
  const Tensor& operator[](int index) const;
  const Tensor& numeric(int index) const;
  Ints ints(int index) const;
  /// The attribute "axis" of the first operand, counted from the front.
  int axis(int64_t otherwise = 0) const;
  /// Within the limit, and of a dtype whose elements are whole bytes.
  Tensor allocate(DType dtype, const Ints& dims) const;
};

struct Kernel {
  Op op;
  Tensors (*run)(const Call&);
};

std::span<const Kernel> elementwiseKernels();
std::span<const Kernel> movementKernels();
std::span<const Kernel> reductionKernels();
std::span<const Kernel> recurrentKernels();

/// Runtimes disagree about a number that an integer type cannot hold: some wrap, and some saturate.
void requireInRange(DType dtype, double number);
int checkedAxis(int64_t axis, int rank);
Ints broadcastDims(const Ints& a, const Ints& b);
/// Element i of the result is x's at offset + i . strides.
Tensor strided(const Call& call, const Tensor& x, const Ints& dims, int64_t offset,
               const Ints& strides);
Tensor broadcastTo(const Call& call, const Tensor& x, const Ints& dims);

/// A tensor seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Ints& dims, int axis);
  int64_t at(int64_t o, int64_t k, int64_t i) const { return (o * size + k) * inner + i; }

  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

}  // namespace cellfuse::kernels
