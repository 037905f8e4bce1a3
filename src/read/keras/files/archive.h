#pragma once

#include <memory>
#include <optional>
#include <string>

#include "support/mapped_file.h"

struct zip;

namespace cellfuse::keras {

bool looksLikeZip(std::string_view bytes);

/// The members of a .keras file, or of the folder that it was unpacked into.
class Archive {
 public:
  /// `file` is empty for a folder.
  Archive(SharedBytes file, std::string path);

  bool has(const std::string& member) const;
  SharedBytes read(const std::string& member) const;

 private:
  SharedBytes file_;
  std::string path_;
  std::shared_ptr<zip> zip_;
};

}  // namespace cellfuse::keras
