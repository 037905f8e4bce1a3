#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

// Lists of names in tables, written as one text with single spaces between them.

namespace cellfuse {

inline std::vector<std::string_view> wordsOf(std::string_view list) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(' ', start), list.size());
    words.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

inline bool hasWord(std::string_view list, std::string_view word) {
  return std::ranges::count(wordsOf(list), word) > 0;
}

}  // namespace cellfuse
