#include <algorithm>
#include <cmath>
#include <cstring>

#include "eval/kernel.h"
#include "ir/indexing.h"

namespace cellfuse::kernels {
namespace {

void copyElements(Tensor& to, int64_t at, const Tensor& from, int64_t start, int64_t count) {
  const int width = bitsOf(to.dtype()) / 8;
  std::memcpy(to.mutableBytes() + at * width, from.bytes().data() + start * width, count * width);
}

int64_t checkedIndex(int64_t index, int64_t size) {
  require(index >= -size && index < size, "an index is out of range");
  return index < 0 ? index + size : index;
}

Tensors withDims(const Tensor& x, const Ints& dims) {
  require(checkedElementCount(dims) == x.size(), "the number of elements would change");
  return {x.reshaped(dims)};
}

Ints checkedAxes(Ints axes, int rank) {
  for (int64_t& axis : axes) axis = checkedAxis(axis, rank);
  Ints sorted = axes;
  std::ranges::sort(sorted);
  require(std::ranges::adjacent_find(sorted) == sorted.end(), "an axis is named twice");
  return axes;
}

Tensors identity(const Call& call) { return {call[0]}; }

Tensors shape(const Call& call) {
  const Ints& dims = call[0].dims();
  const IndexRange range = sliceRange(std::ssize(dims), call.attrs.getInt("start"),
                                      call.attrs.getInt("end", kFarIndex), 1);
  const auto first = dims.begin() + range.start;
  return {Tensor::ofInts({first, first + range.count})};
}

Tensors size(const Call& call) { return {Tensor::fromInts(DType::I64, {}, {call[0].size()})}; }

Tensors reshape(const Call& call) {
  const Tensor& x = call[0];
  Ints dims = call.ints(1);
  for (int axis = 0; axis < std::ssize(dims); ++axis)
    if (dims[axis] == 0 && call.attrs.getInt("allowzero") == 0)
      dims[axis] = x.dim(checkedAxis(axis, x.rank()));
  if (const auto rest = std::ranges::find(dims, -1); rest != dims.end()) {
    *rest = 1;
    const int64_t others = checkedElementCount(dims).value_or(0);
    require(others > 0, "the remaining size is ambiguous");
    *rest = x.size() / others;
  }
  return withDims(x, dims);
}

Tensors flatten(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.attrs.getInt("axis", 1) == x.rank() ? x.rank() : call.axis(1);
  Ints dims{1, 1};
  for (int i = 0; i < x.rank(); ++i) dims[i < axis ? 0 : 1] *= x.dim(i);
  return withDims(x, dims);
}

Tensors squeeze(const Call& call) {
  const Tensor& x = call[0];
  const Ints axes = call.has(1) ? checkedAxes(call.ints(1), x.rank()) : Ints();
  Ints dims;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (axes.empty() ? x.dim(axis) != 1 : !contains(axes, axis)) dims.push_back(x.dim(axis));
  return withDims(x, dims);
}

Tensors unsqueeze(const Call& call) {
  Ints dims = call[0].dims();
  Ints axes = checkedAxes(call.ints(1), static_cast<int>(call[0].rank() + call[1].size()));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return withDims(call[0], dims);
}

Tensors transpose(const Call& call) {
  const Tensor& x = call[0];
  Ints perm = call.attrs.getInts("perm");
  if (perm.empty()) {
    perm = countingFrom(0, x.rank());
    std::ranges::reverse(perm);
  }
  require(std::ssize(perm) == x.rank(), "the permutation has the wrong length");
  const Ints own = stridesOf(x.dims());
  Ints dims;
  Ints strides;
  for (const int64_t axis : checkedAxes(perm, x.rank())) {
    dims.push_back(x.dims()[axis]);
    strides.push_back(own[axis]);
  }
  return {strided(call, x, dims, 0, strides)};
}

Tensor sliceAxes(const Call& call, const Ints& axes, const std::vector<IndexRange>& ranges) {
  Ints dims = call[0].dims();
  Ints strides = stridesOf(dims);
  int64_t offset = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    offset += ranges[i].start * strides[axes[i]];
    strides[axes[i]] *= ranges[i].step;
    dims[axes[i]] = ranges[i].count;
  }
  return strided(call, call[0], dims, offset, strides);
}

Tensors slice(const Call& call) {
  const Ints starts = call.ints(1);
  const Ints ends = call.ints(2);
  const size_t count = starts.size();
  const Ints axes =
      checkedAxes(call.has(3) ? call.ints(3) : countingFrom(0, std::ssize(starts)), call[0].rank());
  const Ints steps = call.has(4) ? call.ints(4) : Ints(count, 1);
  require(
      ends.size() == count && axes.size() == count && steps.size() == count && !contains(steps, 0),
      "the bounds do not fit each other");
  std::vector<IndexRange> ranges(count);
  for (size_t i = 0; i < count; ++i)
    ranges[i] = sliceRange(call[0].dims()[axes[i]], starts[i], ends[i], steps[i]);
  return {sliceAxes(call, axes, ranges)};
}

Tensors flip(const Call& call) {
  const int64_t length = call[0].dim(call.axis());
  return {sliceAxes(call, {call.axis()}, {{length - 1, -1, length}})};
}

Tensors split(const Call& call) {
  const int64_t length = call[0].dim(call.axis());
  require(call.resultCount > 0, "it has no results");
  Tensors parts;
  int64_t start = 0;
  for (const int64_t part : call.has(1) ? call.ints(1) : evenSplit(length, call.resultCount)) {
    require(part >= 0 && part <= length - start, "the parts do not add up");
    parts.push_back(sliceAxes(call, {call.axis()}, {{start, 1, part}}));
    start += part;
  }
  require(start == length, "the parts do not add up");
  return parts;
}

Tensors concat(const Call& call) {
  const int axis = call.axis();
  Ints dims = call[0].dims();
  dims[axis] = 0;
  for (int i = 0; i < call.count(); ++i) {
    Ints others = call[i].dims();
    require(others.size() == dims.size() && call[i].dtype() == call[0].dtype(), "the types differ");
    others[axis] = dims[axis] += others[axis];
    require(others == dims, "the shapes differ");
  }
  Tensor result = call.allocate(call[0].dtype(), dims);
  const AroundAxis around(dims, axis);
  int64_t at = 0;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (int i = 0; i < call.count(); ++i) {
      const int64_t run = call[i].dim(axis) * around.inner;
      copyElements(result, at, call[i], o * run, run);
      at += run;
    }
  }
  return {result};
}

Tensors gather(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis();
  Ints dims = x.dims();
  dims.insert(dims.erase(dims.begin() + axis), call[1].dims().begin(), call[1].dims().end());
  Tensor result = call.allocate(x.dtype(), dims);
  const AroundAxis around(x.dims(), axis);
  const Ints indices = call.ints(1);
  int64_t at = 0;
  for (int64_t o = 0; o < around.outer; ++o) {
    for (const int64_t index : indices) {
      copyElements(result, at, x, around.at(o, checkedIndex(index, around.size), 0), around.inner);
      at += around.inner;
    }
  }
  return {result};
}

Tensors expand(const Call& call) {
  return {broadcastTo(call, call[0], broadcastDims(call[0].dims(), call.ints(1)))};
}

Tensors tile(const Call& call) {
  const Tensor& x = call[0];
  const Ints repeats = call.ints(1);
  require(std::ssize(repeats) == x.rank(), "the repeats have the wrong length");
  const Ints own = stridesOf(x.dims());
  Ints doubled;
  Ints strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    doubled.insert(doubled.end(), {repeats[axis], x.dim(axis)});
    strides.insert(strides.end(), {0, own[axis]});
  }
  const Tensor tiled = strided(call, x, doubled, 0, strides);
  Ints dims = x.dims();
  for (int axis = 0; axis < x.rank(); ++axis) dims[axis] *= repeats[axis];
  return withDims(tiled, dims);
}

Tensors constantOfShape(const Call& call) {
  const Tensor* element = call.attrs.getTensor("value");
  require(!element || element->size() == 1, "the value is no single element");
  return {broadcastTo(call, element ? element->reshaped({}) : Tensor::scalar(DType::F32, 0),
                      call.ints(0))};
}

Tensors range(const Call& call) {
  for (int i = 0; i < 3; ++i) require(call.numeric(i).size() == 1, "an operand is no scalar");
  // These are summed in another type, which `stash_type` names.
  require(!isFloat(call[0].dtype()) || bitsOf(call[0].dtype()) > 16, "the type has no kernel");
  const double start = call[0].doubleAt(0);
  const double step = call[2].doubleAt(0);
  const double count = std::max(std::ceil((call[1].doubleAt(0) - start) / step), 0.0);
  require(count < 0x1p40 && std::abs(start) + count * std::abs(step) < 0x1p53, "it is too long");
  Tensor result = call.allocate(call[0].dtype(), {static_cast<int64_t>(count)});
  // Runtimes add the step again and again, and round each time.
  for (int64_t i = 0; i < result.size(); ++i)
    result.setDouble(i, i == 0 ? start : result.doubleAt(i - 1) + step);
  return {result};
}

Tensors reverseSequence(const Call& call) {
  const Tensor& x = call[0];
  require(x.rank() >= 2, "it needs two axes");
  const int time = checkedAxis(call.attrs.getInt("time_axis", 0), 2);
  const Ints lengths = call.ints(1);
  require(std::ssize(lengths) == x.dim(1 - time), "there is not one length for each row");
  Tensor result = call.allocate(x.dtype(), x.dims());
  const AroundAxis around(x.dims(), 1);
  for (int64_t cell = 0; cell < around.outer * around.size; ++cell) {
    Ints from{cell / around.size, cell % around.size};
    const int64_t length = lengths[from[1 - time]];
    require(length >= 0 && length <= x.dim(time), "a length is out of range");
    if (from[time] < length) from[time] = length - 1 - from[time];
    copyElements(result, cell * around.inner, x, around.at(from[0], from[1], 0), around.inner);
  }
  return {result};
}

constexpr Kernel kMovementKernels[] = {
    {Op::Concat, concat},       {Op::ConstantOfShape, constantOfShape},
    {Op::Expand, expand},       {Op::Flatten, flatten},
    {Op::Flip, flip},           {Op::Gather, gather},
    {Op::Identity, identity},   {Op::Range, range},
    {Op::Reshape, reshape},     {Op::ReverseSequence, reverseSequence},
    {Op::Shape, shape},         {Op::Size, size},
    {Op::Slice, slice},         {Op::Split, split},
    {Op::Squeeze, squeeze},     {Op::Tile, tile},
    {Op::Transpose, transpose}, {Op::Unsqueeze, unsqueeze},
};

}  // namespace

std::span<const Kernel> movementKernels() { return kMovementKernels; }

}  // namespace cellfuse::kernels
