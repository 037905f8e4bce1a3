#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "files/atomic_file.h"

// What the results that are C or C++ have in common.

namespace cellfuse {

/// In small letters, with its dot.
std::string extensionOf(const std::string& path);

/// Whether `path` ends in .c, .cc or .cpp.
bool namesSourceCode(const std::string& path);

/// `text` with only ASCII letters, digits and single underscores, and a letter first. It may still
/// be a keyword, or equal another text's.
std::string identifierFor(std::string_view text);

/// `text` as a part of one line of a comment of either kind, which it can neither end nor continue.
std::string commentTextFor(std::string_view text);

/// Writes a source file and its header. Neither is replaced unless both could be written. A header
/// that is there already is replaced only if cellfuse wrote it.
Status writeSourceCode(const std::string& sourcePath,
                       const std::function<Status(AtomicFile&)>& writeSource,
                       const std::string& headerPath, std::string_view header);

}  // namespace cellfuse
