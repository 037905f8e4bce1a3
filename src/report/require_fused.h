#pragma once

#include <vector>

#include "cellfuse/report.h"
#include "support/result.h"

namespace cellfuse {

/// With Options::requireFused, refuses if a recurrent layer is not fused, and names each.
Status checkFused(const std::vector<Layer>& layers, const Options& options);

/// Whether the report's error is that refusal, so that the model itself can be converted.
bool failedOnlyToFuse(const Report& report);

}  // namespace cellfuse
