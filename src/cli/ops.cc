#include "cli/command.h"

#include <fmt/core.h>

#include "cellfuse/cellfuse.h"

namespace cellfuse::cli {
namespace {

constexpr size_t kWidth = 100;

std::string wrapped(const std::vector<std::string>& words, std::string_view indent) {
  std::string text;
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty() && line.size() + 1 + word.size() > kWidth) {
      text += line + "\n";
      line.clear();
    }
    line += fmt::format("{}{}", line.empty() ? indent : " ", word);
  }
  return text + line + "\n";
}

}  // namespace

std::string listSupported(const std::string& key, bool asMarkdown) {
  std::string text;
  if (asMarkdown)
    text =
        "# Supported operators and layers\n\n"
        "`make docs` generates this page from the readers' own tables, with `cellfuse ops`.\n";
  for (const SupportedSet& set : supportedSets()) {
    if (!key.empty() && key != set.key) continue;
    if (asMarkdown) {
      text += fmt::format("\n## {} ({})\n\n```text\n{}```\n", set.title, set.names.size(),
                          wrapped(set.names, ""));
    } else if (key.empty()) {
      text += fmt::format("{}{} ({})\n{}", text.empty() ? "" : "\n", set.title, set.names.size(),
                          wrapped(set.names, "  "));
    } else {
      for (const std::string& name : set.names) text += name + "\n";
    }
  }
  return text;
}

}  // namespace cellfuse::cli
