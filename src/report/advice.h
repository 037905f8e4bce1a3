#pragma once

#include <string_view>

#include "cellfuse/diagnostic.h"
#include "cellfuse/options.h"

namespace cellfuse::report {

/// What would fix a refusal or an error, or spare a warning. `Code` is between backquotes.
std::string_view adviceFor(Reason reason, Target target);

}  // namespace cellfuse::report
