#include "ir/indexing.h"

#include <algorithm>
#include <numeric>

#include "ir/type.h"
#include "support/limits.h"

namespace cellfuse {

IndexRange sliceRange(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {};
  // ONNX Runtime reads the largest integers as "no end" in either direction.
  if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) end = -size - 1;
  if (start < 0) start += size;
  if (end < 0) end += size;
  step = std::clamp(step, -size, size);
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start, 0, last);
  end = std::clamp<int64_t>(end, step > 0 ? 0 : -1, last);
  const int64_t distance = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
  return {start, step, (distance + std::abs(step) - 1) / std::abs(step)};
}

Ints evenSplit(int64_t size, int parts) {
  const int64_t each = (size + parts - 1) / parts;
  Ints sizes(parts, each);
  sizes.back() = size - each * (parts - 1);
  return sizes;
}

Ints stridesOf(const Ints& dims) {
  Ints strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

Ints countingFrom(int64_t first, int64_t count) {
  Allowance::require(std::clamp<int64_t>(count, 0, limits::kMostElements) * sizeof(int64_t));
  Ints numbers(std::max<int64_t>(count, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Ints inversePermutation(const Ints& perm) {
  Ints inverse(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) inverse.at(perm[i]) = i;
  return inverse;
}

Ints movingAxis(int rank, int from, int to) {
  Ints perm = countingFrom(0, rank);
  std::erase(perm, from);
  perm.insert(perm.begin() + to, from);
  return perm;
}

std::optional<Ints> normalizeAxes(Ints axes, int rank) {
  std::vector<bool> seen(std::max(rank, 0));
  for (int64_t& axis : axes) {
    const std::optional<int> index = normalizeAxis(axis, rank);
    if (!index || seen[*index]) return std::nullopt;
    seen[*index] = true;
    axis = *index;
  }
  return axes;
}

size_t positionIn(const Ints& list, int64_t element) {
  return std::ranges::find(list, element) - list.begin();
}

int64_t entryOf(const Ints& list, int64_t index, int64_t otherwise) {
  return index >= 0 && index < std::ssize(list) ? list[index] : otherwise;
}

bool contains(const Ints& list, int64_t element) {
  return std::ranges::find(list, element) != list.end();
}

}  // namespace cellfuse
