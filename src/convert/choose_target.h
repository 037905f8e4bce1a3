#pragma once

#include <string>

#include "cellfuse/options.h"
#include "support/result.h"

namespace cellfuse {

/// The one that --target or the output's name asks for. Refuses if they contradict each other.
/// `outputPath` may be null.
Result<Target> targetOf(const std::string* outputPath, const Options& options);

}  // namespace cellfuse
