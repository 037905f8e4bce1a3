#pragma once

#include "ir/type.h"

namespace cellfuse {

/// Widens the type that a loop's state is assumed to have, so that it holds `found` too. Returns
/// whether it changed. A list that is still blank has no say in the shape of its entries.
bool widenState(Type& assumed, const Type& found);

}  // namespace cellfuse
