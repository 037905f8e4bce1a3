#include "files/archive_tree.h"

#include <climits>
#include <filesystem>

namespace cellfuse::archives {
namespace {

namespace fs = std::filesystem;
using Type = Member::Type;

constexpr int kMostNamesInAPath = 64;
constexpr int kMostLinksInAPath = 8;

/// Takes a path's first name off it.
std::string_view takeName(std::string_view& path) {
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(name.size() + 1, path.size()));
  return name;
}

bool isTooLong(std::string_view path) {
  return path.size() > PATH_MAX || std::ranges::count(path, '/') >= kMostNamesInAPath;
}

bool isStray(std::string_view path) {
  if (path.starts_with('/')) return true;
  while (!path.empty())
    if (takeName(path) == "..") return true;
  return false;
}

}  // namespace

Result<std::unique_ptr<ArchiveTree>> ArchiveTree::open(const std::string& path, SharedBytes file,
                                                       const std::shared_ptr<Budget>& budget) {
  CF_ASSIGN(Members members, membersOf(path, std::move(file), budget));
  auto tree = std::make_unique<ArchiveTree>();
  tree->root_ = fs::path(path).lexically_normal();
  for (Member& member : members) CF_TRY(tree->add(std::move(member)));
  return tree;
}

// Of two members with one name the later counts, as in unpacking.
Status ArchiveTree::add(Member member) {
  if (isTooLong(member.name) || isTooLong(member.target))
    return refuse(Reason::Limit, {}, "a path in the archive has more than {} names or {} bytes",
                  kMostNamesInAPath, PATH_MAX)
        .note("unpack it first");
  if (isStray(member.name)) {
    strayMember_ = member.name;
    return ok();
  }
  if (member.type == Type::HardLink) {
    const Entry* original = walk(member.target, false).entry;
    if (original && original->member.type == Type::File) member.load = original->member.load;
    member.type = member.load ? Type::File : Type::Other;
  }
  size_t at = 0;
  for (std::string_view rest = member.name; !rest.empty();) {
    const std::string_view name = takeName(rest);
    if (name.empty() || name == ".") continue;
    const size_t child = entries_[at].children.emplace(name, entries_.size()).first->second;
    if (child == entries_.size()) entries_.push_back({.parent = at});
    if (entries_.size() > kMostMembers + 1) return tooManyMembers();
    at = child;
  }
  if (at != 0) entries_[at].member = std::move(member);
  return ok();
}

ArchiveTree::Place ArchiveTree::walk(std::string path, bool followLast) const {
  size_t at = 0;
  int links = 0;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = takeName(rest);
    if (entries_[at].member.type != Type::Folder) return {};
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      if (at == 0) return {.isOutside = true};
      at = entries_[at].parent;
      continue;
    }
    const auto child = entries_[at].children.find(name);
    if (child == entries_[at].children.end()) return {};
    const Member& member = entries_[child->second].member;
    if (member.type != Type::SymbolicLink || (rest.empty() && !followLast)) {
      at = child->second;
      continue;
    }
    if (member.target.starts_with('/')) return {.isOutside = true};
    if (++links > kMostLinksInAPath) return {};
    path = fmt::format("{}/{}", member.target, rest);
    rest = path;
  }
  return {&entries_[at]};
}

ArchiveTree::Place ArchiveTree::find(const std::string& path, bool followLast) const {
  const std::string normal = fs::path(path).lexically_normal().string() + '/';
  if (!normal.starts_with(root_ + '/')) return {};
  return walk(normal.substr(root_.size()), followLast);
}

FileTree::Kind ArchiveTree::kindOf(const std::string& path) const {
  const auto [entry, isOutside] = find(path);
  if (!entry) return isOutside || isLink(path) ? Kind::Other : Kind::Missing;
  if (entry->member.type == Type::Folder) return Kind::Folder;
  return entry->member.type == Type::File ? Kind::File : Kind::Other;
}

bool ArchiveTree::isLink(const std::string& path) const {
  const Entry* entry = find(path, false).entry;
  return entry && entry->member.type == Type::SymbolicLink;
}

std::vector<std::string> ArchiveTree::list(const std::string& folder) const {
  std::vector<std::string> names;
  if (const Entry* entry = find(folder).entry)
    for (const auto& child : entry->children) names.push_back(child.first);
  return names;
}

Result<SharedBytes> ArchiveTree::read(const std::string& path) {
  const auto [entry, isOutside] = find(path);
  if (isOutside)
    return refuse(Reason::MalformedModel, {}, "{} leads through a link to outside the archive",
                  path)
        .note("pack the files themselves: `tar -h`, or `zip` without -y");
  if (!entry) return refuse(Reason::Io, {}, "cannot read {}: it is missing from the archive", path);
  if (entry->member.type != Type::File)
    return refuse(Reason::Io, {}, "cannot read {}: it is not a regular file", path);
  if (const auto known = unpacked_.find(entry); known != unpacked_.end()) return known->second;
  CF_ASSIGN(const SharedBytes bytes, entry->member.load());
  return unpacked_[entry] = bytes;
}

// The whole archive is the model's folder, and read() never leaves it.
bool ArchiveTree::leadsOutside(const std::string& /*part*/, const std::string& /*mainFile*/) const {
  return false;
}

}  // namespace cellfuse::archives
