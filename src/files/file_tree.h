#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "files/mapped_file.h"

namespace cellfuse {

/// Where a model's files are: on the disk or in an archive. Readers open files through it alone.
/// It remembers what it has seen, and serves one conversion on one thread.
class FileTree {
 public:
  /// With links followed. Other is a device, a pipe or a link that leads nowhere.
  enum class Kind : uint8_t { Missing, File, Folder, Other };

  FileTree() = default;
  FileTree(const FileTree&) = delete;
  FileTree& operator=(const FileTree&) = delete;
  virtual ~FileTree() = default;

  virtual Kind kindOf(const std::string& path) const = 0;
  virtual bool isLink(const std::string& path) const = 0;
  bool isFile(const std::string& path) const { return kindOf(path) == Kind::File; }
  bool isFolder(const std::string& path) const { return kindOf(path) == Kind::Folder; }

  /// Sorted, and with hidden ones. An empty `folder` is the current one.
  const std::vector<std::string>& namesIn(const std::string& folder);

  /// For a file that the user chose.
  virtual Result<SharedBytes> read(const std::string& path) = 0;
  /// Says that a file's bytes need not be kept for another read().
  virtual void forget(const std::string& /*path*/) {}

  // A part is a file that the model in `mainFile` needs. Windows and macOS ignore case, so a part
  // that is missing may be there under a name that differs in case alone.

  /// The path of that file, and otherwise `path`.
  std::string spellingOf(const std::string& path);
  bool hasPart(const std::string& path);
  /// Refuses a part that lies outside the model, and what a failed download left in its place.
  Result<SharedBytes> readPart(const std::string& path, const std::string& mainFile);

 private:
  virtual std::vector<std::string> list(const std::string& folder) const = 0;

  virtual bool leadsOutside(const std::string& part, const std::string& mainFile) const = 0;

  struct Listing {
    std::vector<std::string> names;
    std::multimap<std::string, size_t> byLowerCase;
  };
  std::map<std::string, Listing> listings_;
};

/// Whether a name starts with a dot or is macOS's folder of metadata: no model is called so.
bool isHiddenName(std::string_view name);

/// Of the ASCII letters.
std::string lowerCase(std::string_view text);

}  // namespace cellfuse
