#pragma once

#include "files/members.h"

namespace cellfuse::archives {

/// An archive in memory, seen as a folder at the archive's own path. Nothing is written to the
/// disk, and no member or link leads to anything that is not in the archive.
class ArchiveTree final : public FileTree {
 public:
  static Result<std::unique_ptr<ArchiveTree>> open(const std::string& path, SharedBytes file,
                                                   const std::shared_ptr<Budget>& budget);

  const std::string& root() const { return root_; }
  /// A member that is left out, because its name is absolute or has "..". Empty if there is none.
  const std::string& strayMember() const { return strayMember_; }

  Kind kindOf(const std::string& path) const override;
  bool isLink(const std::string& path) const override;
  Result<SharedBytes> read(const std::string& path) override;
  void forget(const std::string& path) override { unpacked_.erase(find(path).entry); }

 private:
  /// A member, or a folder that only its members' names imply.
  struct Entry {
    Member member{.type = Member::Type::Folder};
    size_t parent = 0;
    std::map<std::string, size_t, std::less<>> children;
  };
  /// Where a path ends.
  struct Place {
    const Entry* entry = nullptr;
    bool isOutside = false;
  };

  Status add(Member member);
  Place walk(std::string path, bool followLast) const;
  Place find(const std::string& path, bool followLast = true) const;

  std::vector<std::string> list(const std::string& folder) const override;
  bool leadsOutside(const std::string& part, const std::string& mainFile) const override;

  std::string root_;
  std::string strayMember_;
  std::vector<Entry> entries_{1};
  std::map<const Entry*, SharedBytes> unpacked_;
};

}  // namespace cellfuse::archives
