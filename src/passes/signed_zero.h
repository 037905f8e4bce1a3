#pragma once

#include "ir/graph.h"

namespace cellfuse::passes {

/// Whether a nearby operator tells -0 from 0 in `value`, as a division by it does. Elsewhere the
/// two are one number, and a rule may turn the one into the other.
bool showsSignOfZero(const Value* value);

}  // namespace cellfuse::passes
