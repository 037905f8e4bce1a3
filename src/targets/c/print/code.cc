#include "targets/c/print/code.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <utility>
#include <vector>

namespace cellfuse::c_writer {
namespace {

constexpr size_t kColumns = 100;

constexpr std::string_view kKernelFiles[] = {
#include "targets/c/kernels.inc"
};

std::string_view takeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// The last space within `room` that follows a comma or a plus, in the fewest brackets; or 0.
size_t breakIn(std::string_view line, size_t room) {
  size_t best = 0;
  for (int depth = 0, least = INT_MAX, at = 0; std::cmp_less(at + 1, std::min(room, line.size()));
       ++at) {
    const char c = line[at];
    depth += (c == '(' || c == '[') - (c == ')' || c == ']');
    if ((c != ',' && c != '+') || line[at + 1] != ' ') continue;
    // An early break would leave most of the line empty.
    if (depth > least && best > room / 2) continue;
    least = depth;
    best = at + 1;
  }
  return best;
}

struct Paragraph {
  std::string text;
  std::set<std::string> uses;
  /// The kernels' names that no earlier paragraph has.
  std::set<std::string> defines;
};

// No definition has an empty line in it.
std::vector<Paragraph> paragraphsOfKernels() {
  std::vector<Paragraph> paragraphs;
  for (std::string_view file : kKernelFiles) {
    for (paragraphs.emplace_back(); !file.empty();) {
      const std::string_view line = takeLine(file);
      if (line.empty()) {
        paragraphs.emplace_back();
      } else if (!line.starts_with("//") && !line.starts_with("#include") &&
                 line != "#pragma once") {
        paragraphs.back().text.append(line) += '\n';
      }
    }
  }
  std::set<std::string> seen;
  for (Paragraph& paragraph : paragraphs) {
    paragraph.uses = identifiersIn(paragraph.text);
    for (const std::string& name : paragraph.uses)
      if ((name.starts_with("cf_") || name.starts_with("CF_")) && seen.insert(name).second)
        paragraph.defines.insert(name);
  }
  return paragraphs;
}

}  // namespace

void Code::add(std::string_view lines) {
  do {
    std::string_view line = takeLine(lines);
    size_t indent = line.empty() ? 0 : 2 * depth_;
    const size_t continued = indent + std::min(line.find_first_not_of(' '), line.size()) + 4;
    while (!isPart_ && indent + line.size() > kColumns && line.find("/*") == line.npos) {
      const size_t end = breakIn(line, kColumns - std::min(indent, kColumns / 2));
      if (end == 0) break;
      text_.append(indent, ' ').append(line.substr(0, end)) += '\n';
      line.remove_prefix(end + 1);
      indent = continued;
    }
    text_.append(indent, ' ').append(line) += '\n';
  } while (!lines.empty());
}

std::set<std::string> identifiersIn(std::string_view source) {
  const auto isOfName = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  std::set<std::string> names;
  for (size_t at = 0; at < source.size();) {
    if (source.substr(at, 2) == "/*") at = std::min(source.find("*/", at + 2), source.size());
    const size_t start = at;
    while (at < source.size() && isOfName(source[at])) ++at;
    if (at > start && !source.substr(0, start).ends_with("->"))
      names.emplace(source.substr(start, at - start));
    if (at == start) ++at;
  }
  return names;
}

std::string kernelsFor(std::string_view source) {
  static const std::vector<Paragraph> kParagraphs = paragraphsOfKernels();
  std::set<std::string> needed = identifiersIn(source);
  const auto isNeeded = [&](const std::string& name) { return needed.contains(name); };
  std::string text;
  for (auto paragraph = kParagraphs.rbegin(); paragraph != kParagraphs.rend(); ++paragraph) {
    if (std::ranges::none_of(paragraph->defines, isNeeded)) continue;
    needed.insert(paragraph->uses.begin(), paragraph->uses.end());
    text.insert(0, paragraph->text + "\n");
  }
  return text;
}

}  // namespace cellfuse::c_writer
