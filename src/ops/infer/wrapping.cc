#include "ops/infer/wrapping.h"

#include <algorithm>

#include "ops/infer/infer.h"

namespace cellfuse::shapes {
namespace {

struct Range {
  int64_t low;
  int64_t high;
};

// More numbers of data than this in one expression are not worth trying in every combination.
constexpr size_t kMostData = 4;

}  // namespace

bool mayWrap(const Dim& number, DType dtype) {
  if (!number.isKnown() || number.isConstant() || number.symbolName()) return false;
  const bool isWide = dtype == DType::I64;
  const Range range = isWide ? Range{INT64_MIN, INT64_MAX} : Range{INT32_MIN, INT32_MAX};
  const int64_t longSize = isWide ? INT32_MAX : 1 << 16;
  const std::vector<std::string> symbols = number.symbols();
  std::vector<std::string> data = symbols;
  std::erase_if(data, [](const std::string& name) { return isMadeOfSizes(Dim::symbol(name)); });
  if (data.size() > kMostData) return true;

  // Each bit of `corner` puts one number of data at an end of its range. One size is long.
  const auto overflowsAt = [&](unsigned corner, const std::string& longOne) {
    const std::optional<int64_t> result = number.evaluate([&](const std::string& name) {
      const auto datum = std::ranges::find(data, name);
      if (datum == data.end()) return name == longOne ? longSize : int64_t{1};
      return (corner >> (datum - data.begin()) & 1) != 0 ? range.high : range.low;
    });
    return !result || *result < range.low || *result > range.high;
  };
  for (unsigned corner = 0; corner < 1U << data.size(); ++corner)
    for (const std::string& longOne : symbols)
      if (overflowsAt(corner, longOne)) return true;
  return false;
}

}  // namespace cellfuse::shapes
