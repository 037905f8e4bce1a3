#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/result.h"

namespace cellfuse {

/// Finds the names that someone may have meant by one that does not exist. It overlooks letter
/// case, a few slips of the finger, a tensor's ":0", and scopes that were left out.
class Suggestions {
 public:
  explicit Suggestions(std::string_view typed);

  Suggestions& consider(std::string_view name);

  /// Puts "did you mean 'x'?" in front of the refusal's notes, if any name is close.
  Refusal addTo(Refusal refusal) const;

 private:
  std::string typed_;
  std::string stem_;
  size_t lowestCost_;
  std::vector<std::string> closest_;
};

}  // namespace cellfuse
