#pragma once

#include "files/file_tree.h"

namespace cellfuse {

/// The file system. A part must be in or below the folder of the model's main file, or both must
/// be links into one store.
class DiskTree final : public FileTree {
 public:
  Kind kindOf(const std::string& path) const override;
  bool isLink(const std::string& path) const override;
  Result<SharedBytes> read(const std::string& path) override;

 private:
  std::vector<std::string> list(const std::string& folder) const override;
  bool leadsOutside(const std::string& part, const std::string& mainFile) const override;
};

}  // namespace cellfuse
