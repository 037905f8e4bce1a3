#pragma once

#include <string>

namespace cellfuse::cli {

/// What `cellfuse ops` prints: the set `key`, or all of them if it is empty.
std::string listSupported(const std::string& key, bool asMarkdown);

}  // namespace cellfuse::cli
