#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "read/archive/budget.h"
#include "support/file_tree.h"

// What each kind of archive holds.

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
/// A member is unpacked, and its checksum verified, when it is loaded.
Result<Members> zipMembers(const SharedBytes& file, const std::shared_ptr<Budget>& budget);

bool looksLikeTar(std::string_view bytes);
/// The members are views of `file`.
Result<Members> tarMembers(const SharedBytes& file, Budget& budget);

}  // namespace cellfuse::archives
