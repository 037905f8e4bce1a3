#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "read/common/rejection.h"

// The format of a checkpoint's index, which TensorFlow took from LevelDB.

namespace cellfuse::tf {

using SortedTable = std::map<std::string, std::string>;

bool looksLikeSortedTable(std::string_view file);

/// Reads all entries, and verifies the checksum of each block.
SortedTable readSortedTable(std::string_view file);

/// CRC32C in the form in which tables and checkpoints store it.
uint32_t maskedChecksum(std::string_view bytes);

}  // namespace cellfuse::tf
