#pragma once

#include "read/archive/budget.h"
#include "support/mapped_file.h"

namespace cellfuse::archives {

/// With gzip, bzip2 or xz.
bool looksCompressed(std::string_view bytes);

/// Verifies the checksums, which libarchive does not do for gzip.
Result<SharedBytes> decompress(std::string_view bytes, Budget& budget);

}  // namespace cellfuse::archives
