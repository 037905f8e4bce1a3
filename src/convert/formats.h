#pragma once

#include <string>

#include "read/source.h"

namespace cellfuse {

/// Reads a model with the reader that its content calls for.
Result<Source> readModel(const std::string& path, const ReadOptions& options);

/// The signatures of a TFLite file, "serving_default" first; none for another model.
Strings tfliteSignaturesOf(const std::string& path);

}  // namespace cellfuse
