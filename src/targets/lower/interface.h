#pragma once

#include "targets/target.h"

namespace cellfuse::lowering {

/// The first passes of a target that has no inputs with a default, no quantised LSTM and no
/// arithmetic in float16. They keep both references.
std::vector<Pass> plainInterfacePasses(std::string_view format, const Options& options,
                                       std::vector<Diagnostic>& warnings);

}  // namespace cellfuse::lowering
