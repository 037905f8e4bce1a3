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
  if (word.empty()) return false;
  for (size_t start = list.find(word); start != std::string_view::npos;
       start = list.find(word, start + 1)) {
    const size_t end = start + word.size();
    if ((start == 0 || list[start - 1] == ' ') && (end == list.size() || list[end] == ' '))
      return true;
  }
  return false;
}

}  // namespace cellfuse
