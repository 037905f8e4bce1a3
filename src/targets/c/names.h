#pragma once

#include <set>
#include <string>

#include "files/source_code.h"

namespace cellfuse::c_writer {

/// Hands out identifiers that differ from each other. Their prefixes keep them apart from keywords,
/// from macros and from the kernels.
class Names {
 public:
  std::string add(std::string_view prefix, std::string_view text) {
    // C99 tells names apart by their first 63 characters, and paths differ most at their ends.
    constexpr size_t kLongest = 48;
    if (text.size() > kLongest) text.remove_prefix(text.size() - kLongest);
    const std::string stem = identifierFor(std::string(prefix) + std::string(text));
    std::string name = stem.size() < prefix.size() ? stem + "_0" : stem;
    for (int number = 2; !taken_.insert(name).second; ++number)
      name = stem + "_" + std::to_string(number);
    return name;
  }
  void reserve(std::string name) { taken_.insert(std::move(name)); }

 private:
  std::set<std::string> taken_;
};

}  // namespace cellfuse::c_writer
