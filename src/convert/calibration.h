#pragma once

#include "cellfuse/options.h"
#include "convert/formats.h"

namespace cellfuse {

/// Refuses the options for an integer result that do not fit each other or the target.
Status checkCalibrationOptions(const Options& options, Target target);

/// The file of a TFLite source whose integer operators go into the result as they are.
std::optional<SharedBytes> integersToKeep(const ModelPlace& model, ReadOptions read, Target target);

}  // namespace cellfuse
