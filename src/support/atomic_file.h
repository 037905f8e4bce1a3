#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "support/result.h"

namespace cellfuse {

/// A file that appears whole or not at all. It is written beside its destination and renamed by
/// commit(); without that it is removed, and what was at the destination stays.
///
/// A symbolic link is followed. A device or a pipe cannot be replaced, and is written directly.
class AtomicFile {
 public:
  static Result<std::unique_ptr<AtomicFile>> create(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  Status append(std::string_view bytes);
  /// Ends writing. After it only the renaming can fail, so close several files before committing
  /// any of them.
  Status close();
  /// Closes the file if it is open, and puts it in place.
  Status commit();

 private:
  AtomicFile() = default;
  Refusal cannotWrite() const;

  std::string path_;         // As the caller gave it.
  std::string destination_;  // With links followed.
  std::string temporary_;    // Empty if there is nothing to rename.
  std::FILE* stream_ = nullptr;
};

/// Makes `bytes` the contents of `path`, whole or not at all.
Status writeFileAtomically(const std::string& path, std::string_view bytes);

}  // namespace cellfuse
