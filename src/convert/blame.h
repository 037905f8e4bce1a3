#pragma once

#include "cellfuse/options.h"
#include "cellfuse/report.h"

namespace cellfuse {

/// A model that converts as it stands is not malformed because it cannot take the user's sizes or
/// values. This tries it without them, and corrects the report's error.
void blameOptions(Report& report, const Options& options);

}  // namespace cellfuse
