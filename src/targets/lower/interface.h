#pragma once

#include "targets/target.h"

namespace cellfuse::lowering {

/// The first passes of a target that has no inputs with a default, no quantised LSTM and no
/// arithmetic in float16. They keep both references.
std::vector<Pass> plainInterfacePasses(std::string_view format, const Options& options,
                                       std::vector<Diagnostic>& warnings);

/// What a target that goes on to lowerToPrimitives() runs once its cells are legal.
std::vector<Pass> plainLegalizedPasses();

}  // namespace cellfuse::lowering
