#pragma once

#include "ir/type.h"

namespace cellfuse {

/// The constant sizes on which two shapes agree.
Shape commonSizes(const Shape& a, const Shape& b);

}  // namespace cellfuse
