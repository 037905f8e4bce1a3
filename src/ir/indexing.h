#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor.h"

// Index arithmetic that inference, the interpreter and the rules must agree on.

namespace cellfuse {

/// The indices start, start + step, ...: `count` of them.
struct IndexRange {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// What ONNX's Slice takes from an axis of `size`. The step must not be 0.
IndexRange sliceRange(int64_t size, int64_t start, int64_t end, int64_t step);

/// A bound at least this far out lies past the end of any axis: exporters write INT32_MAX.
inline constexpr int64_t kFarIndex = (int64_t{1} << 31) - 1;

/// The sizes of a Split into `parts` without given sizes: equal, but for a shorter last one.
Ints evenSplit(int64_t size, int parts);

/// Row-major strides, in elements.
Ints stridesOf(const Ints& dims);
/// 0, 1, ..., count - 1, plus `first`.
Ints countingFrom(int64_t first, int64_t count);
Ints inversePermutation(const Ints& perm);
/// The permutation of `rank` axes that moves axis `from` to position `to`.
Ints movingAxis(int rank, int from, int to);
/// Counted from the front; nothing if one is out of range or occurs twice.
std::optional<Ints> normalizeAxes(Ints axes, int rank);
bool contains(const Ints& list, int64_t element);
/// The size of the list if it lacks the element.
size_t positionIn(const Ints& list, int64_t element);
int64_t entryOf(const Ints& list, int64_t index, int64_t otherwise);

}  // namespace cellfuse
