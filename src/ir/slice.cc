#include "ir/slice.h"

#include "ir/indexing.h"
#include "ir/query.h"

namespace cellfuse {

std::optional<Ints> slicedAxes(const Node& slice) {
  const int rank = slice.operand(0)->rank();
  if (slice.operand(3)) return constantAxes(slice.operand(3), rank);
  const Dim count = slice.operand(1)->shape()[0];
  if (!count.isConstant() || count.value() > rank) return std::nullopt;
  return countingFrom(0, count.value());
}

}  // namespace cellfuse
