#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "files/budget.h"
#include "files/file_tree.h"

namespace cellfuse::archives {

struct Member {
  enum class Type : uint8_t { File, Folder, SymbolicLink, HardLink, Other };

  /// As the archive spells it.
  std::string name;
  Type type = Type::File;
  /// A file's bytes.
  std::function<Result<SharedBytes>()> load;
  /// Of a link.
  std::string target;
};

using Members = std::vector<Member>;

bool looksLikeZip(std::string_view bytes);
/// A zip or tar archive, or a compressed file.
bool looksLikeArchive(std::string_view bytes);

/// A zip's member is unpacked, and its checksum verified, when it is loaded. A tar's members are
/// views. A compressed file that is no archive becomes the only member.
Result<Members> membersOf(const std::string& path, SharedBytes file,
                          const std::shared_ptr<Budget>& budget);

}  // namespace cellfuse::archives
