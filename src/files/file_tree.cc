#include "files/file_tree.h"

#include <algorithm>
#include <climits>
#include <filesystem>

#include "files/lookalikes.h"

namespace cellfuse {

const std::vector<std::string>& FileTree::namesIn(const std::string& folder) {
  const auto [entry, isNew] = listings_.try_emplace(folder);
  std::vector<std::string>& names = entry->second.names;
  if (isNew) {
    names = list(folder.empty() ? "." : folder);
    std::ranges::sort(names);
  }
  return names;
}

std::string FileTree::spellingOf(const std::string& path) {
  if (kindOf(path) != Kind::Missing) return path;
  if (path.size() > PATH_MAX) return path;
  // The longest start that exists needs no search, and an archive knows nothing above itself.
  std::filesystem::path found = path;
  while (found.has_relative_path() && kindOf(found) == Kind::Missing) found = found.parent_path();
  const std::filesystem::path rest = path.substr(found.native().size());
  for (const std::filesystem::path& name : rest.relative_path()) {
    if (kindOf(found / name) != Kind::Missing) {
      found /= name;
      continue;
    }
    const std::vector<std::string>& names = namesIn(found);
    auto& index = listings_[found].byLowerCase;
    for (size_t i = index.size(); i < names.size(); ++i) index.emplace(lowerCase(names[i]), i);
    const std::string key = lowerCase(name.native());
    if (index.count(key) != 1) return path;
    found /= names[index.find(key)->second];
  }
  return found;
}

bool FileTree::hasPart(const std::string& path) {
  const Kind kind = kindOf(spellingOf(path));
  return kind == Kind::File || kind == Kind::Other;
}

Result<SharedBytes> FileTree::readPart(const std::string& path, const std::string& mainFile) {
  const std::string part = spellingOf(path);
  if (leadsOutside(part, mainFile))
    return refuse(Reason::MalformedModel, {},
                  "{} leads through a link to outside the model's folder", part)
        .note("if you trust the link, put a copy of the file in its place");
  CF_ASSIGN(const SharedBytes bytes, read(part));
  if (const Lookalike* found = failedDownloadIn(bytes.view))
    return found->refusal(Reason::MalformedModel, part);
  return bytes;
}

bool isHiddenName(std::string_view name) { return name.starts_with('.') || name == "__MACOSX"; }

std::string lowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower)
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  return lower;
}

}  // namespace cellfuse
