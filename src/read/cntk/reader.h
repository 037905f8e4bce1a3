#pragma once

#include "read/source.h"
#include "support/mapped_file.h"

namespace cellfuse {

/// Whether the bytes start as a CNTK v2 file does.
bool looksLikeCntk(std::string_view bytes);

Result<Source> readCntk(const SharedBytes& file, const ReadOptions& options);

/// Sorted.
Strings supportedCntkPrimitives();

}  // namespace cellfuse
