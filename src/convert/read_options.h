#pragma once

#include "cellfuse/options.h"
#include "read/source.h"
#include "targets/target.h"

namespace cellfuse {

/// What the user's options ask of a reader. Refuses a size or a value that cannot be.
Result<ReadOptions> readOptionsFor(const Options& options, const targets::Abilities& abilities);

}  // namespace cellfuse
