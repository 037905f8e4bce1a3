#pragma once

#include "cellfuse/options.h"
#include "support/result.h"

namespace cellfuse {

/// Refuses the options for an integer result that do not fit each other or the target.
Status checkCalibrationOptions(const Options& options, Target target);

}  // namespace cellfuse
