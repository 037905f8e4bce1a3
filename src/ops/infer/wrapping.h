#pragma once

#include "ir/dim.h"
#include "ir/dtype.h"

namespace cellfuse::shapes {

/// Whether computing `number` in int32 or int64 may overflow. Data may be any number of its type.
/// Sizes are taken to fit 32 bits, as TensorFlow takes them, but not once a large factor scales
/// them: hashes are computed that way.
bool mayWrap(const Dim& number, DType dtype);

}  // namespace cellfuse::shapes
