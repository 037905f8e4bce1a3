#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "support/result.h"

namespace cellfuse {

/// A file that appears whole or not at all. It is written beside its destination, without a name
/// where the system allows, and put in place by commit(); until then what was there stays.
///
/// A symbolic link is followed. A stream cannot be replaced, and is written directly.
class AtomicFile {
 public:
  /// The file that writing to `path` replaces or creates: absolute, and with links followed.
  static std::string destinationOf(const std::string& path);
  /// A device, a pipe, or a descriptor of this process, as /dev/stdout is.
  static bool isStream(const std::string& path);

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
  /// Between close() and commit(): gives the file a further name, which must be new. False if the
  /// file system cannot.
  bool linkAs(const std::string& name) const;

 private:
  AtomicFile() = default;
  Refusal cannotWrite() const;

  std::string path_;         // As the caller gave it.
  std::string destination_;  // With links followed.
  std::string temporary_;    // Empty if there is nothing to rename.
  bool isNameless_ = false;
  std::FILE* stream_ = nullptr;
};

/// Makes `bytes` the contents of `path`, whole or not at all.
Status writeFileAtomically(const std::string& path, std::string_view bytes);

}  // namespace cellfuse
