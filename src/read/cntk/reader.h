#pragma once

#include "files/mapped_file.h"
#include "read/source.h"

namespace cellfuse {

/// Whether the bytes start as a CNTK v2 file does.
bool looksLikeCntk(std::string_view bytes);

Source readCntk(const SharedBytes& file, const ReadOptions& options);

/// Sorted.
Strings supportedCntkPrimitives();

}  // namespace cellfuse
