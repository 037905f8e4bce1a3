#include "read/common/common_sizes.h"

namespace cellfuse {
namespace {

/// The constant sizes on which two shapes agree.
Shape commonSizes(const Shape& a, const Shape& b) {
  if (!a.hasRank() || a.rank() != b.rank()) return {};
  Dims dims(a.rank());
  for (int i = 0; i < a.rank(); ++i)
    if (a[i].isConstant() && a[i] == b[i]) dims[i] = a[i];
  return dims;
}

}  // namespace

bool widenState(Type& assumed, const Type& found) {
  const Type before = assumed;
  if (assumed.isBlank && !found.isBlank) assumed = found;
  if (assumed.isBlank || !found.isBlank) assumed.shape = commonSizes(assumed.shape, found.shape);
  return assumed != before;
}

}  // namespace cellfuse
