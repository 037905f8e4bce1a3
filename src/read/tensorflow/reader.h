#pragma once

#include <string>
#include <string_view>

#include "read/source.h"
#include "support/mapped_file.h"

// Reads what TensorFlow saves.

namespace cellfuse {

/// Whether `bytes` begin as a binary GraphDef does.
bool looksLikeGraphDef(std::string_view bytes);

/// Reads a frozen graph. Its weights stay views of `file`.
Result<Source> readGraphDef(const SharedBytes& file, const std::string& path,
                            const ReadOptions& options);

}  // namespace cellfuse
