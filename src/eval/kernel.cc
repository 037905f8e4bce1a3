#include "eval/kernel.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/indexing.h"

namespace cellfuse {
namespace kernels {
namespace {

const Kernel* kernelFor(Op op) {
  for (const auto group :
       {movementKernels(), elementwiseKernels(), reductionKernels(), recurrentKernels()}) {
    const auto found = std::ranges::find(group, op, &Kernel::op);
    if (found != group.end()) return &*found;
  }
  return nullptr;
}

}  // namespace

const Tensor& Call::operator[](int index) const {
  require(has(index), "an operand is missing");
  return *operands[index];
}

const Tensor& Call::numeric(int index) const {
  require(isNumeric((*this)[index].dtype()), "an operand is not numeric");
  return (*this)[index];
}

Ints Call::ints(int index) const {
  require(isInteger((*this)[index].dtype()), "an operand is not an integer");
  return (*this)[index].toInts();
}

int Call::axis(int64_t otherwise) const {
  return checkedAxis(attrs.getInt("axis", otherwise), (*this)[0].rank());
}

Tensor Call::allocate(DType dtype, const Ints& dims) const {
  require(bitsOf(dtype) > 0 && bitsOf(dtype) % 8 == 0, "the element type has no kernel");
  Ints nonEmpty = dims;  // Kernels loop over the other axes of an empty tensor too.
  std::erase(nonEmpty, 0);
  const int64_t count = checkedElementCount(nonEmpty).value_or(-1);
  require(count >= 0 && count <= elementLimit, "the result is too large");
  return Tensor::uninitialized(dtype, dims);
}

void requireInRange(DType dtype, double number) {
  using enum DType;
  if (!isInteger(dtype)) return;
  const bool isSigned = dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
  const double end = std::ldexp(1.0, bitsOf(dtype) - (isSigned ? 1 : 0));
  require(number >= (isSigned ? -end : 0) && number < end, "a number does not fit its type");
}

int checkedAxis(int64_t axis, int rank) {
  const int index = normalizeAxis(axis, rank).value_or(-1);
  require(index >= 0, "an axis is out of range");
  return index;
}

Ints broadcastDims(const Ints& a, const Ints& b) {
  if (a.size() < b.size()) return broadcastDims(b, a);
  Ints dims = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = dims[a.size() - b.size() + i];
    require(size == b[i] || size == 1 || b[i] == 1, "the shapes do not broadcast");
    if (size == 1) size = b[i];
  }
  return dims;
}

Tensor strided(const Call& call, const Tensor& x, const Ints& dims, int64_t offset,
               const Ints& strides) {
  Tensor result = call.allocate(x.dtype(), dims);
  const int64_t width = bitsOf(x.dtype()) / 8;
  int outerRank = result.rank();
  int64_t run = 1;  // Elements that lie side by side in both tensors.
  while (outerRank > 0 && (dims[outerRank - 1] == 1 || strides[outerRank - 1] == run))
    run *= dims[--outerRank];

  const char* source = x.bytes().data();
  Ints position(outerRank);
  for (int64_t done = 0; done < result.size(); done += run) {
    std::memcpy(result.mutableBytes() + done * width, source + offset * width, run * width);
    for (int axis = outerRank - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++position[axis] < dims[axis]) break;
      offset -= strides[axis] * dims[axis];
      position[axis] = 0;
    }
  }
  return result;
}

Tensor broadcastTo(const Call& call, const Tensor& x, const Ints& dims) {
  if (x.dims() == dims) return x;
  require(broadcastDims(x.dims(), dims) == dims, "the shapes do not broadcast");
  Ints strides = stridesOf(x.dims());
  for (int axis = 0; axis < x.rank(); ++axis)
    if (x.dim(axis) == 1) strides[axis] = 0;
  strides.insert(strides.begin(), dims.size() - x.rank(), 0);
  return strided(call, x, dims, 0, strides);
}

AroundAxis::AroundAxis(const Ints& dims, int axis) : size(dims.at(axis)) {
  for (int i = 0; i < axis; ++i) outer *= dims[i];
  for (size_t i = axis + 1; i < dims.size(); ++i) inner *= dims[i];
}

}  // namespace kernels

bool hasKernel(Op op) { return kernels::kernelFor(op) != nullptr; }

Result<Tensors> evaluate(Op op, const Attributes& attrs, const std::vector<const Tensor*>& operands,
                         int resultCount, int64_t elementLimit) {
  const kernels::Kernel* kernel = kernels::kernelFor(op);
  try {
    kernels::require(kernel != nullptr, "the interpreter has no kernel for it");
    Tensors results = kernel->run({op, attrs, operands, resultCount, elementLimit});
    kernels::require(std::ssize(results) == resultCount, "it has another number of results");
    return results;
  } catch (const kernels::Unsuitable& failure) {
    return refuse(Reason::CheckInconclusive, {}, "cannot run {}: {}", nameOf(op), failure.what());
  }
}

}  // namespace cellfuse
