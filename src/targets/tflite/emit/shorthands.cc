#include <algorithm>
#include <functional>

#include "ir/indexing.h"
#include "ops/interpreter.h"
#include "targets/tflite/emit/emitter.h"

// The Emitter's operators whose result types follow from their inputs.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// Floats that have the last axes of `result`, after any axes of size 1.
bool isFloatTailOf(const Type& type, const Shape& result) {
  const Dims& sizes = type.shape.dims();
  const Dims tail(std::ranges::find_if_not(sizes, [](const Dim& size) { return size.is(1); }),
                  sizes.end());
  return isFloat(type.dtype) &&
         std::equal(tail.rbegin(), tail.rend(), result.dims().rbegin(), std::mem_fn(&Dim::sameAs));
}

}  // namespace

Id Emitter::elementwise(Builtin code, Ids inputs, DType dtype) {
  Dims sizes;
  for (const Id input : inputs) {
    const Shape& own = shape(input);
    sizes.insert(sizes.begin(), std::max(own.rank() - std::ssize(sizes), ptrdiff_t{0}), 1);
    for (int back = 1; back <= own.rank(); ++back)
      sizes[sizes.size() - back] = broadcast(sizes[sizes.size() - back], own[-back]);
  }
  const Shape result(sizes);
  const auto isTail = [&](Id input) { return isFloatTailOf(type(input), result); };
  // TensorFlow Lite 2.14 aborts on any other MUL that broadcasts over more than 4 axes.
  const bool isNarrowMul =
      code == MUL && runtime_ != Runtime::Micro && !std::ranges::all_of(inputs, isTail);
  const int mostAxes = isNarrowMul ? 4 : mostBroadcastAxesOf(code);
  // Past that many axes a kernel only takes inputs of one shape.
  if (result.rank() > mostAxes) {
    const std::optional<Ints> fixed = result.constant();
    Id target = fixed ? ints(*fixed) : shapeOf(inputs[0]);
    for (size_t i = 1; i < inputs.size() && !fixed; ++i)
      target = add(BROADCAST_ARGS, {target, shapeOf(inputs[i])}, {DType::I32, Dims{result.rank()}});
    for (Id& input : inputs)
      if (!shape(input).sameAs(result))
        input = add(BROADCAST_TO, {input, target}, {type(input).dtype, result});
  }
  if (dtype == DType::Unknown) dtype = type(inputs.back()).dtype;
  return add(code, std::move(inputs), {dtype, result});
}

Id Emitter::wrapped(Id positions, Id sizes) {
  positions = narrow(positions);
  if (isNonNegative(positions)) return positions;
  const Id isNegative = elementwise(LESS, {positions, scalar(DType::I32, 0)}, DType::Bool);
  return elementwise(ADD, {positions, elementwise(MUL, {cast(isNegative, DType::I32), sizes})});
}

Id Emitter::shapeOf(Id x) {
  const std::optional<Ints> sizes = shape(x).constant();
  return sizes ? ints(*sizes) : add(SHAPE, {x}, {DType::I32, Dims{shape(x).rank()}});
}

Id Emitter::sizesOf(Id x, int first, int last) {
  const Dims& all = shape(x).dims();
  const std::optional<Ints> sizes = Shape(Dims(all.begin() + first, all.begin() + last)).constant();
  return sizes ? ints(*sizes) : slice(shapeOf(x), 0, first, last);
}

Id Emitter::concat(const Ids& parts, int axis) {
  if (parts.size() == 1) return parts.front();
  // Micro's kernel has room for this many inputs.
  constexpr ptrdiff_t kMostOnMicro = 10;
  if (runtime_ == Runtime::Micro && std::ssize(parts) > kMostOnMicro) {
    Ids groups;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min(kMostOnMicro, parts.end() - first);
      groups.push_back(concat({std::exchange(first, last), last}, axis));
    }
    return concat(groups, axis);
  }
  Dims sizes = shape(parts.front()).dims();
  for (size_t i = 1; i < parts.size(); ++i) sizes[axis] = sizes[axis] + shape(parts[i])[axis];
  return add(CONCATENATION, parts, {type(parts.front()).dtype, sizes}, {{"axis", axis}});
}

Id Emitter::reshape(Id x, const Dims& sizes, Id given) {
  const Type result{type(x).dtype, sizes};
  if (shape(x).sameAs(result.shape)) return x;
  const std::optional<Ints> fixed = result.shape.constant();
  if (slot(x).data && fixed && checkedElementCount(*fixed) == slot(x).data->size())
    return constant(slot(x).data->reshaped(*fixed));

  Ints numbers;
  for (const Dim& size : sizes) numbers.push_back(size.isConstant() ? size.value() : -1);
  // A constant target keeps the tensor static, which delegates need.
  if (fixed || (std::ranges::count(numbers, -1) == 1 && !contains(numbers, 0))) {
    const int producer = facts_[x].producer;
    if (producer >= 0 && subgraph_.operators[producer].code == RESHAPE)
      x = subgraph_.operators[producer].inputs[0];
    return shape(x).sameAs(result.shape) ? x : add(RESHAPE, {x, ints(numbers)}, result);
  }
  Ids parts;
  const Dims own = shape(x).dims();
  for (const Dim& size : sizes) {
    const auto axis = static_cast<int>(
        std::ranges::find_if(own, [&](const Dim& d) { return d.sameAs(size); }) - own.begin());
    const int64_t index = std::ssize(parts);
    parts.push_back(size.isConstant()        ? ints({size.value()})
                    : axis < std::ssize(own) ? sizesOf(x, axis, axis + 1)
                    : given == kAbsent       ? ints({-1})
                                             : slice(narrow(given), 0, index, index + 1));
  }
  return add(RESHAPE, {x, concat(parts, 0)}, result);
}

Id Emitter::transpose(Id x, const Ints& perm) {
  if (const std::optional<Tensor>& data = slot(x).data) {
    const auto [entry, isNew] = transposed_.try_emplace({x, perm});
    if (isNew) entry->second = constant(compute(Op::Transpose, {*data}, {{"perm", perm}}));
    return entry->second;
  }
  Dims sizes;
  Ints longAxes;
  for (const int64_t axis : perm) {
    sizes.push_back(shape(x)[axis]);
    if (!sizes.back().is(1)) longAxes.push_back(axis);
  }
  if (std::ranges::is_sorted(longAxes) && std::ranges::count(sizes, false, &Dim::isConstant) <= 1)
    return reshape(x, sizes);
  return add(TRANSPOSE, {x, ints(perm)}, {type(x).dtype, sizes});
}

Id Emitter::flip(Id x, int axis) {
  if (runtime_ != Runtime::Micro) return add(REVERSE_V2, {x, ints({axis})}, type(x));
  const int rank = shape(x).rank();
  Ints strides(rank, 1);
  strides[axis < 0 ? axis + rank : axis] = -1;
  const int all = (1 << rank) - 1;
  return add(STRIDED_SLICE, {x, ints(Ints(rank)), ints(Ints(rank)), ints(strides)}, type(x),
             {{"begin_mask", all}, {"end_mask", all}});
}

Id Emitter::pick(Id x, int axis, int64_t index) {
  Dims sizes = shape(x).dims();
  const Dim size = sizes[axis];
  sizes.erase(sizes.begin() + axis);
  if (size.is(1)) return reshape(x, sizes);
  if (index < 0 && size.isConstant()) index += size.value();
  return stridedSlice(x, axis, index, index + 1, sizes);
}

Id Emitter::slice(Id x, int axis, int64_t first, int64_t last) {
  Dims sizes = shape(x).dims();
  if (sizes[axis].is(last - first)) return x;
  sizes[axis] = last - first;
  return stridedSlice(x, axis, first, last, sizes);
}

Id Emitter::stridedSlice(Id x, int axis, int64_t first, int64_t last, const Dims& sizes) {
  const int dropped = std::ssize(sizes) < shape(x).rank() ? 1 << axis : 0;
  Ints begin(shape(x).rank());
  Ints end = begin;
  begin[axis] = first;
  end[axis] = last;
  const int others = ((1 << begin.size()) - 1) & ~(1 << axis);
  return add(STRIDED_SLICE, {x, ints(begin), ints(end), ints(Ints(begin.size(), 1))},
             {type(x).dtype, sizes},
             {{"begin_mask", others}, {"end_mask", others}, {"shrink_axis_mask", dropped}});
}

}  // namespace cellfuse::tflite_writer
