#pragma once

#include <optional>

#include "ir/graph.h"

namespace cellfuse {

/// The axes that a Slice works along, counted from the front, whether it lists them or not.
std::optional<Ints> slicedAxes(const Node& slice);

}  // namespace cellfuse
