#include "targets/c/array.h"

#include <algorithm>

#include "ir/indexing.h"
#include "support/result.h"

namespace cellfuse::c_writer {
namespace {

Dims denseStrides(const Dims& sizes) {
  Dims strides(sizes.size());
  Dim stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = sizes[axis].is(1) ? 0 : stride;
    stride = stride * sizes[axis];
  }
  return strides;
}

// Each new axis must lie within one run of old axes that can be walked as one.
std::optional<Dims> regroupedStrides(const Dims& from, const Dims& strides, const Dims& to) {
  std::vector<std::pair<Dim, Dim>> runs;  // The size and the stride of each, the innermost last.
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis].is(1)) continue;
    if (!runs.empty() && runs.back().second.sameAs(strides[axis] * from[axis])) {
      runs.back() = {runs.back().first * from[axis], strides[axis]};
    } else {
      runs.emplace_back(from[axis], strides[axis]);
    }
  }
  Dims result(to.size(), 0);
  Dim taken = 1;
  for (size_t axis = to.size(); axis-- > 0 && !runs.empty();) {
    result[axis] = runs.back().second * taken;
    taken = taken * to[axis];
    if (runs.size() == 1 || !taken.sameAs(runs.back().first)) continue;
    runs.pop_back();
    taken = 1;
  }
  return runs.size() <= 1 ? std::optional(result) : std::nullopt;
}

}  // namespace

// The stride along an axis of size 1 is always 0, so that equal addresses have equal forms.
template <class Change>
Array Array::with(Dims sizes, Change change) const {
  Array changed = *this;
  changed.sizes_ = std::move(sizes);
  for (Instruction& instruction : changed.instructions_) {
    if (!instruction.hasAddress()) continue;
    change(instruction.address);
    for (int axis = 0; axis < changed.rank(); ++axis)
      if (changed.sizes_[axis].is(1)) instruction.address.strides[axis] = 0;
  }
  return changed;
}

Array Array::inBuffer(BufferId buffer, DType dtype, Dims sizes) {
  Array array;
  array.instructions_ = {{.kind = Instruction::Kind::Load,
                          .dtype = dtype,
                          .buffer = buffer,
                          .address = {0, denseStrides(sizes)}}};
  array.sizes_ = std::move(sizes);
  return array;
}

Array Array::filled(const Tensor& element, Dims sizes) {
  Array array;
  array.instructions_ = {
      {.kind = Instruction::Kind::Constant, .dtype = element.dtype(), .constant = element}};
  array.sizes_ = std::move(sizes);
  return array;
}

Array Array::number(const Dim& value) {
  if (value.isConstant()) return filled(Tensor::fromInts(DType::I64, {}, {value.value()}), {});
  return positions(2).picked(0, value);
}

Array Array::positions(const Dim& count) {
  Array array = inBuffer(kNoBuffer, DType::I64, {count});
  array.instructions_[0].kind = Instruction::Kind::Position;
  return array;
}

Array Array::combine(Instruction last, const std::vector<Array>& operands) {
  Array all;
  all.sizes_ = operands.at(0).sizes_;
  last.operands.clear();
  for (const Array& operand : operands) {
    CF_ASSERT(operand.rank() == all.rank());
    std::vector<int> places;
    for (Instruction instruction : operand.instructions_) {
      for (int& earlier : instruction.operands) earlier = places[earlier];
      const auto found = std::ranges::find(all.instructions_, instruction);
      places.push_back(static_cast<int>(found - all.instructions_.begin()));
      if (found == all.instructions_.end()) all.instructions_.push_back(std::move(instruction));
    }
    last.operands.push_back(places.back());
  }
  all.instructions_.push_back(std::move(last));
  return all;
}

bool Array::isDense() const {
  return isStored() && std::ranges::equal(result().address.strides, denseStrides(sizes_),
                                          [](const Dim& a, const Dim& b) { return a.sameAs(b); });
}

bool Array::reads(BufferId buffer) const {
  return std::ranges::count(instructions_, buffer, &Instruction::buffer) > 0;
}

Array Array::permuted(const Ints& order) const {
  const auto reordered = [&](const Dims& list) {
    Dims result;
    for (const int64_t axis : order) result.push_back(list.at(axis));
    return result;
  };
  return with(reordered(sizes_), [&](Address& at) { at.strides = reordered(at.strides); });
}

Array Array::withAxisMoved(int from, int to) const {
  return permuted(movingAxis(rank(), from, to));
}

Array Array::repeated(int axis, const Dim& size) const {
  Dims sizes = sizes_;
  sizes.insert(sizes.begin() + axis, size);
  return with(sizes, [&](Address& at) { at.strides.insert(at.strides.begin() + axis, 0); });
}

Array Array::sliced(int axis, const Dim& start, const Dim& count, const Dim& step) const {
  Dims sizes = sizes_;
  sizes.at(axis) = count;
  return with(sizes, [&](Address& at) {
    at.offset = at.offset + start * at.strides[axis];
    at.strides[axis] = at.strides[axis] * step;
  });
}

Array Array::picked(int axis, const Dim& index) const {
  return sliced(axis, index, 1).unfolded(axis, {}, {});
}

Array Array::unfolded(int axis, const Dims& sizes, const Dims& steps) const {
  Dims all = sizes_;
  all.insert(all.erase(all.begin() + axis), sizes.begin(), sizes.end());
  return with(all, [&](Address& at) {
    Dims strides = steps;
    for (Dim& stride : strides) stride = stride * at.strides[axis];
    at.strides.insert(at.strides.erase(at.strides.begin() + axis), strides.begin(), strides.end());
  });
}

std::optional<Array> Array::reshaped(const Dims& sizes) const {
  bool fits = true;
  Array result = with(sizes, [&](Address& at) {
    const std::optional<Dims> strides = regroupedStrides(sizes_, at.strides, sizes);
    fits &= strides || count().is(0);
    at.strides = strides.value_or(Dims(sizes.size(), 0));
  });
  return fits ? std::optional(std::move(result)) : std::nullopt;
}

Array Array::respelled(const std::function<Dim(const Dim&)>& change) const {
  return with(sizes_, [&](Address& at) {
    at.offset = change(at.offset);
    for (Dim& stride : at.strides) stride = change(stride);
  });
}

Array Array::coalesced(int first, int end) const {
  Array result = *this;
  for (int axis = end; axis-- > first;) {
    if (!sizes_[axis].is(1)) continue;
    result = result.picked(axis, 0);
    --end;
  }
  for (int axis = end - 1; axis > first; --axis) {
    const Dim inner = result.sizes_[axis];
    const auto continues = [&](const Instruction& one) {
      const Dims& strides = one.address.strides;
      return !one.hasAddress() || strides[axis - 1].sameAs(strides[axis] * inner);
    };
    if (std::ranges::all_of(result.instructions_, continues))
      result = result.sliced(axis, 0, inner * result.sizes_[axis - 1]).picked(axis - 1, 0);
  }
  return result;
}

}  // namespace cellfuse::c_writer
