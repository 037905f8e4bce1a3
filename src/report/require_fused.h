#pragma once

#include <vector>

#include "cellfuse/layer.h"
#include "cellfuse/options.h"
#include "support/result.h"

namespace cellfuse {

/// With Options::requireFused, refuses if a recurrent layer is not fused, and names each.
Status checkFused(const std::vector<Layer>& layers, const Options& options);

}  // namespace cellfuse
