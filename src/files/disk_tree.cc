#include "files/disk_tree.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace cellfuse {
namespace {

namespace fs = std::filesystem;

/// git-annex spreads its files over three levels of folders, and DVC over one.
constexpr int kDeepestStore = 3;
/// DVC's names are the shortest: an MD5 without its first two digits.
constexpr int kShortestHash = 30;

bool isInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool isNamedByHash(const fs::path& file) {
  int run = 0;
  return std::ranges::any_of(file.filename().native(), [&](unsigned char c) {
    run = std::isxdigit(c) != 0 ? run + 1 : 0;
    return run >= kShortestHash;
  });
}

/// Whether two files are side by side, or in the subfolders of a store that names them by content.
bool areInOneStore(fs::path a, fs::path b) {
  const int levels = isNamedByHash(a) && isNamedByHash(b) ? kDeepestStore : 0;
  for (int level = 0; level <= levels; ++level) {
    a = a.parent_path();
    b = b.parent_path();
    if (a == b) return true;
  }
  return false;
}

}  // namespace

FileTree::Kind DiskTree::kindOf(const std::string& path) const {
  if (path.find('\0') != std::string::npos) return Kind::Missing;
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_regular_file(status)) return Kind::File;
  if (fs::is_directory(status)) return Kind::Folder;
  return fs::exists(status) || isLink(path) ? Kind::Other : Kind::Missing;
}

bool DiskTree::isLink(const std::string& path) const {
  std::error_code error;
  return fs::is_symlink(path, error);
}

std::vector<std::string> DiskTree::list(const std::string& folder) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

Result<SharedBytes> DiskTree::read(const std::string& path) {
  std::error_code error;
  if (isLink(path) && fs::status(path, error).type() == fs::file_type::not_found)
    return refuse(Reason::Io, {}, "cannot read {}: it is a link to {}, which is missing", path,
                  fs::read_symlink(path, error).string())
        .note("fetch the file, or copy the model with `cp -rL`, which follows links");
  return mapFile(path);
}

bool DiskTree::leadsOutside(const std::string& part, const std::string& mainFile) const {
  std::error_code error;
  const fs::path real = fs::canonical(part, error);
  if (error) return false;  // Reading it fails too, and says why.
  const fs::path folder = fs::absolute(mainFile, error).parent_path();
  const fs::path realFolder = fs::canonical(folder, error);
  if (error) return true;
  if (isInside(real, realFolder)) return false;
  // Only a model that is itself a link out of its folder can be kept in a store.
  const fs::path realMain = fs::canonical(mainFile, error);
  if (error || isInside(realMain, realFolder)) return true;
  // A tree of links, as `cp -rs` and Bazel make it, mirrors the model's real folder.
  const fs::path relative = fs::absolute(part, error).lexically_relative(folder);
  return real != realMain.parent_path() / relative && !areInOneStore(real, realMain);
}

}  // namespace cellfuse
