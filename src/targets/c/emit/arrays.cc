// What the emitter does with arrays.

#include <algorithm>
#include <cstring>

#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {

Array Emitter::addBuffer(Buffer buffer, const Dims& sizes) {
  const auto id = static_cast<BufferId>(program_.buffers.size());
  Array array = Array::inBuffer(id, buffer.dtype, sizes);
  buffer.count = array.count();
  // No index into it can overflow, then.
  text(buffer.count);
  const char* prefix = buffer.role == Buffer::Role::Constant ? "weights"
                       : buffer.role == Buffer::Role::State  ? "state"
                                                             : "t";
  if (buffer.name.empty()) buffer.name = prefix + std::to_string(id);
  program_.buffers.push_back(std::move(buffer));
  return array;
}

Array Emitter::allocate(DType dtype, const Dims& sizes, int64_t slack) {
  return addBuffer({.dtype = dtype, .slack = slack}, sizes);
}

Array Emitter::table(const Tensor& tensor) {
  const Dims sizes = Shape::of(tensor.dims()).dims();
  const size_t hash = tensor.hash();
  for (auto [same, end] = tables_.equal_range(hash); same != end; ++same)
    if (program_.buffers[same->second].data == tensor)
      return Array::inBuffer(same->second, tensor.dtype(), sizes);
  Array array =
      addBuffer({.role = Buffer::Role::Constant, .dtype = tensor.dtype(), .data = tensor}, sizes);
  tables_.emplace(hash, array.result().buffer);
  return array;
}

Array Emitter::table(const std::string& key, const std::function<Tensor()>& make) {
  const auto [entry, isNew] = tablesByKey_.try_emplace(key);
  if (isNew) entry->second = table(make());
  return entry->second;
}

bool Emitter::isConstant(const Array& x) const {
  const Instruction& load = x.result();
  if (!x.count().isConstant() || !Shape(x.sizes()).constant()) return false;
  return load.kind == Instruction::Kind::Constant ||
         (x.isStored() && program_.buffers[load.buffer].role == Buffer::Role::Constant &&
          load.address.offset.isConstant() && Shape(load.address.strides).constant());
}

std::optional<Tensor> Emitter::constantOf(const Array& x) const {
  if (!isConstant(x)) return std::nullopt;
  const Instruction& load = x.result();
  const Ints sizes = *Shape(x.sizes()).constant();
  const Ints strides = x.isStored() ? *Shape(load.address.strides).constant() : Ints(x.rank());
  const std::string_view from =
      (x.isStored() ? program_.buffers[load.buffer].data : load.constant).bytes();
  const size_t width = byteSizeOf(x.dtype(), 1);
  Tensor tensor = Tensor::uninitialized(x.dtype(), sizes);
  Ints position(x.rank());
  int64_t at = load.address.offset.value();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (at < 0 || at * width >= from.size()) return std::nullopt;  // In a branch that must fail.
    std::memcpy(tensor.mutableBytes() + i * width, &from[at * width], width);
    for (int axis = x.rank(); axis-- > 0;) {
      at += strides[axis];
      if (++position[axis] < sizes[axis]) break;
      at -= strides[axis] * std::exchange(position[axis], 0);
    }
  }
  return tensor;
}

Array Emitter::copy(const Array& x, int64_t slack) {
  Array target = allocate(x.dtype(), x.sizes(), slack);
  store(target, x);
  return target;
}

Array Emitter::stored(const Array& x) { return x.isStored() ? x : copy(x); }
Array Emitter::dense(const Array& x) { return x.isDense() ? x : copy(x); }
Array Emitter::trivial(const Array& x) { return x.isTrivial() ? x : copy(x); }

Array Emitter::broadcast(Array x, const Dims& sizes) {
  CF_ASSERT(x.rank() <= std::ssize(sizes));
  // A formula would be computed again for each copy.
  if (!x.count().sameAs(Shape(sizes).elementCount())) x = trivial(x);
  while (x.rank() < std::ssize(sizes)) x = x.repeated(0, 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim own = x.sizes()[axis];
    if (own.sameAs(sizes[axis])) continue;
    if (!own.isConstant() && !sizes[axis].is(1)) {
      require(fmt::format("{0} != 1 && {0} != {1}", text(own), text(sizes[axis])),
              {own, sizes[axis]});
    } else if (!own.is(1)) {
      requireEqual(own, sizes[axis]);
    }
    x = x.sliced(axis, 0, sizes[axis], isLess(1, own));
  }
  return x;
}

Array Emitter::reshape(const Array& x, const Dims& sizes) {
  requireEqual(x.count(), Shape(sizes).elementCount());
  if (std::optional<Array> same = x.reshaped(sizes)) return *same;
  return Array::inBuffer(copy(x).result().buffer, x.dtype(), sizes);
}

Array Emitter::pad(const Array& x, const Dims& before, const Dims& after, const Array& filler) {
  Dims sizes, front, back;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.sizes()[axis];
    front.push_back(namedSize(checkedSize(before[axis])));
    back.push_back(namedSize(checkedSize(after[axis])));
    // The formulas may cancel in the sum, which their names would not.
    const Dim sum = before[axis] + after[axis] + size;
    const bool hasNames = !front[axis].isConstant() || !back[axis].isConstant();
    sizes.push_back(hasNames && sum.isKnown() ? sum : front[axis] + size + back[axis]);
  }
  if (sizes == x.sizes()) return x;
  const Array whole = allocate(x.dtype(), withShortProduct(sizes));
  Array inside = whole;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.sizes()[axis];
    for (const Array& border :
         {inside.sliced(axis, 0, front[axis]), inside.sliced(axis, front[axis] + size, back[axis])})
      store(border, filler);
    inside = inside.sliced(axis, front[axis], size);
  }
  store(inside, x);
  return whole;
}

Array Emitter::apply(Op op, Arrays operands, DType dtype) {
  Dims sizes;
  for (const Array& operand : operands) {
    if (operand.rank() > std::ssize(sizes))
      sizes.insert(sizes.begin(), operand.rank() - sizes.size(), 1);
    auto size = sizes.end() - operand.rank();
    for (const Dim& own : operand.sizes()) {
      if (const Dim both = cellfuse::broadcast(*size, own); both.isKnown()) *size = both;
      ++size;
    }
  }
  for (Array& operand : operands) operand = broadcast(operand, sizes);
  return Array::combine(
      {.dtype = dtype == DType::Unknown ? operands.back().dtype() : dtype, .op = op}, operands);
}

Array Emitter::cast(const Array& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.result().kind == Instruction::Kind::Constant)
    return Array::filled(x.result().constant.cast(dtype), x.sizes());
  const bool needsFloat = x.dtype() == DType::F16 || dtype == DType::F16;
  const bool hasFloat = x.dtype() == DType::F32 || dtype == DType::F32;
  return apply(Op::Cast, {needsFloat && !hasFloat ? cast(x, DType::F32) : x}, dtype);
}

Array Emitter::reduce(Op op, const Array& x, int axes) {
  const int kept = x.rank() - axes;
  const Array result = allocate(x.dtype(), {x.sizes().begin(), x.sizes().begin() + kept});
  Array target = result;
  for (int axis = kept; axis < x.rank(); ++axis) target = target.repeated(axis, x.sizes()[axis]);
  if (!result.count().is(0)) addNest({Array::combine({.dtype = x.dtype()}, {target, x}), op, axes});
  return result;
}

void Emitter::store(const Array& target, const Array& value, Nest::Order order) {
  const Array fitted = broadcast(value, target.sizes());
  if (target.count().is(0)) return;
  addNest(
      {.assignment = Array::combine({.dtype = target.dtype()}, {target, fitted}), .order = order});
}

}  // namespace cellfuse::c_writer
