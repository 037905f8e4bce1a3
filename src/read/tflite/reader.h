#pragma once

#include <string>
#include <vector>

#include "read/source.h"
#include "support/mapped_file.h"

namespace cellfuse {

bool looksLikeTflite(std::string_view bytes);

/// Weights that need no rearranging stay views of `file`.
Result<Source> readTflite(const SharedBytes& file, const ReadOptions& options);

/// The builtins, sorted.
std::vector<std::string> supportedTfliteOps();

}  // namespace cellfuse
