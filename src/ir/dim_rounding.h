#pragma once

#include "ir/dim.h"

namespace cellfuse {

/// A divisor by which `size` rounds something that grows with `symbol`; 1 if there is none. With
/// that multiple of the symbol in its place, the size has one rounding less.
int64_t roundingOf(const Dim& size, const std::string& symbol);

/// By how much `size` grows from `symbol` = 0 to 1, with every other symbol at 1. The caller checks
/// that it is linear.
Dim slopeOf(const Dim& size, const std::string& symbol);

}  // namespace cellfuse
