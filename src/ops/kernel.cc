#include "ops/kernel.h"

#include <cstring>

#include "ops/definition.h"

namespace cellfuse::ops {

const Tensor& Call::operator[](int index) const {
  require(operand(index) != nullptr, "an operand is missing");
  return *operands[index];
}

int Call::axis() const { return checkedAxis(statedAxisOf(*this), (*this)[0].rank()); }

Tensor Call::allocate(DType dtype, const Ints& dims) const {
  requireSupport(bitsOf(dtype) > 0 && bitsOf(dtype) % 8 == 0, "the element type has no kernel");
  require(std::ranges::all_of(dims, [](int64_t size) { return size >= 0; }), "a size is negative");
  Ints nonEmpty = dims;  // Kernels loop over the other axes of an empty tensor too.
  std::erase(nonEmpty, 0);
  const int64_t count = checkedElementCount(nonEmpty).value_or(-1);
  requireSupport(count >= 0 && count <= budget.elements, "the result is too large");
  spend(static_cast<double>(count) * Budget::kOperationsPerElement);
  return Tensor::uninitialized(dtype, dims);
}

Tensor Call::make(DType dtype, const Ints& dims, const Doubles& elements) const {
  requireSupport(isNumeric(dtype), "the element type has no kernel");
  Tensor result = allocate(dtype, dims);
  for (size_t i = 0; i < elements.size() && isInteger(dtype); ++i)
    requireInRange(*this, dtype, elements[i]);
  result.setDoubles(elements);
  return result;
}

void Call::spend(double operations) const {
  budget.operations -= operations;
  requireSupport(budget.operations >= 0, "the model needs more arithmetic than a check may take");
}

Tensor Call::run(Op other, const std::vector<const Tensor*>& tensors,
                 const Attributes& attrs) const {
  return definitionOf(other).kernel({other, attrs, tensors, 1, budget}).front();
}

const Tensor& numeric(const Tensor* operand) {
  require(operand != nullptr, "an operand is missing");
  requireSupport(isNumeric(operand->dtype()), "the element type has no kernel");
  return *operand;
}

const Tensor& floats(const Tensor* operand) {
  requireSupport(isFloat(numeric(operand).dtype()), "the kernel takes only floats");
  return *operand;
}

Ints integers(const Tensor* operand) {
  require(isInteger(numeric(operand).dtype()), "an operand is not an integer");
  return operand->toInts();
}

double number(const Tensor* operand) {
  require(numeric(operand).size() == 1, "an operand is not one number");
  return operand->doubleAt(0);
}

void requireInRange(const Call& call, DType dtype, double value) {
  using enum DType;
  if (!isInteger(dtype)) return;
  const bool isSigned = dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
  const double end = std::ldexp(1.0, bitsOf(dtype) - (isSigned ? 1 : 0));
  call.requireAgreement(value >= (isSigned ? -end : 0) && value < end,
                        "a number does not fit its type");
}

int checkedAxis(int64_t axis, int rank) {
  const int index = normalizeAxis(axis, rank).value_or(-1);
  require(index >= 0, "an axis is out of range");
  return index;
}

Ints checkedAxes(const std::optional<Ints>& axes) {
  if (!axes) throw CannotRun("an axis is out of range, or named twice", true);
  return *axes;
}

int64_t checkedIndex(int64_t index, int64_t size) {
  require(index >= -size && index < size, "an index is out of range");
  return index < 0 ? index + size : index;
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

Tensor withDims(const Tensor& x, const Ints& dims) {
  require(checkedElementCount(dims) == x.size(), "the number of elements would change");
  return x.reshaped(dims);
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
  char* target = result.mutableBytes();
  Ints position(outerRank);
  for (int64_t done = 0; done < result.size(); done += run) {
    // A copy of a known size is one instruction, and transposed weights are copied one by one.
    if (run * width == sizeof(float)) {
      std::memcpy(target + done * width, source + offset * width, sizeof(float));
    } else {
      std::memcpy(target + done * width, source + offset * width, run * width);
    }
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

Tensor transposed(const Call& call, const Tensor& x, const Ints& perm) {
  require(std::ssize(perm) == x.rank(), "the permutation has the wrong length");
  if (perm == countingFrom(0, x.rank())) return x;
  const Ints own = stridesOf(x.dims());
  Ints dims;
  Ints strides;
  for (const int64_t axis : checkedAxes(normalizeAxes(perm, x.rank()))) {
    dims.push_back(x.dims()[axis]);
    strides.push_back(own[axis]);
  }
  return strided(call, x, dims, 0, strides);
}

Tensor alongAxis(const Tensor& vector, int axis, int rank) {
  if (vector.size() == 1) return vector.reshaped({});
  Ints dims(rank - checkedAxis(axis, rank), 1);
  dims.front() = vector.size();
  return vector.reshaped(dims);
}

void copyElements(Tensor& to, int64_t at, const Tensor& from, int64_t start, int64_t count) {
  const int width = bitsOf(to.dtype()) / 8;
  std::memcpy(to.mutableBytes() + at * width, from.bytes().data() + start * width, count * width);
}

Tensor mapLanes(const Call& call, const Tensor& x, const Ints& axes, const Ints& sizes, DType dtype,
                const LaneFunction& function) {
  Ints perm = countingFrom(0, x.rank());
  std::erase_if(perm, [&](int64_t axis) { return contains(axes, axis); });
  Ints dims;
  for (const int64_t axis : perm) dims.push_back(x.dims()[axis]);
  const int64_t lanes = checkedElementCount(dims).value_or(0);
  perm.insert(perm.end(), axes.begin(), axes.end());
  dims.insert(dims.end(), sizes.begin(), sizes.end());

  Doubles to(call.allocate(DType::F64, dims).size());
  const Doubles from = transposed(call, numeric(&x), perm).toDoubles();
  const auto isInexact = [](double value) { return std::abs(value) >= 0x1p53; };
  requireSupport(isFloat(x.dtype()) || std::ranges::none_of(from, isInexact),
                 "an integer is too large");
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const size_t length = from.size() / lanes;
    const size_t newLength = to.size() / lanes;
    function({from.data() + lane * length, length}, {to.data() + lane * newLength, newLength});
  }
  requireSupport(isFloat(dtype) || std::ranges::none_of(to, isInexact), "an integer is too large");
  return transposed(call, call.make(dtype, dims, to), inversePermutation(perm));
}

Tensor mapLanes(const Call& call, const Tensor& x, const Ints& axes, const LaneFunction& function) {
  Ints sizes;
  for (const int64_t axis : axes) sizes.push_back(x.dims()[axis]);
  return mapLanes(call, x, axes, sizes, x.dtype(), function);
}

void advance(Ints& position, const Ints& dims) {
  for (size_t axis = dims.size(); axis-- > 0 && ++position[axis] == dims[axis];) position[axis] = 0;
}

AroundAxis::AroundAxis(const Ints& dims, int axis) : size(dims.at(axis)) {
  for (int i = 0; i < axis; ++i) outer *= dims[i];
  for (size_t i = axis + 1; i < dims.size(); ++i) inner *= dims[i];
}

}  // namespace cellfuse::ops
