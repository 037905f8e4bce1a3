#include "ir/indexing.h"

#include <algorithm>
#include <cctype>
#include <numeric>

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

bool contains(const Ints& list, int64_t element) {
  return std::ranges::find(list, element) != list.end();
}

std::optional<EinsumLabels> parseEinsum(std::string_view equation, const std::vector<int>& ranks) {
  constexpr std::string_view kBatchLabels = "0123456789";
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  EinsumLabels labels{{""}, {}};
  for (const char c : text.substr(0, arrow)) {
    if (c == ',') {
      labels.operands.emplace_back();
    } else {
      labels.operands.back() += c;
    }
  }
  if (labels.operands.size() != ranks.size()) return std::nullopt;

  std::string batch;
  std::string all;
  for (size_t i = 0; i < ranks.size(); ++i) {
    std::string& term = labels.operands[i];
    if (const size_t dots = term.find("..."); dots != std::string::npos) {
      const int64_t count = ranks[i] - (std::ssize(term) - 3);
      if (count < 0 || count > std::ssize(kBatchLabels)) return std::nullopt;
      const std::string_view own = kBatchLabels.substr(kBatchLabels.size() - count);
      term.replace(dots, 3, own);
      if (own.size() > batch.size()) batch = own;
    }
    if (std::ssize(term) != ranks[i]) return std::nullopt;
    all += term;
  }
  if (arrow == std::string::npos) {
    labels.result = batch;
    std::ranges::sort(all);
    for (const char c : all)
      if (std::isalpha(static_cast<unsigned char>(c)) && std::ranges::count(all, c) == 1)
        labels.result += c;
  } else {
    labels.result = text.substr(arrow + 2);
    if (const size_t dots = labels.result.find("..."); dots != std::string::npos)
      labels.result.replace(dots, 3, batch);
  }
  const auto isLabel = [](unsigned char c) { return std::isalnum(c) != 0; };
  if (!std::ranges::all_of(all, isLabel)) return std::nullopt;
  for (const char c : labels.result)
    if (all.find(c) == std::string::npos || std::ranges::count(labels.result, c) > 1)
      return std::nullopt;
  return labels;
}

}  // namespace cellfuse
