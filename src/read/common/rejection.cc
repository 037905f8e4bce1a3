#include "read/common/rejection.h"

#include <fmt/format.h>

#include "support/suggest.h"

namespace cellfuse {

std::string listed(Strings names, size_t most) {
  if (names.size() > most) {
    names[most] = fmt::format("and {} more", names.size() - most);
    names.resize(most + 1);
  }
  return fmt::to_string(fmt::join(names, ", "));
}

Refusal suggesting(std::string_view typed, const Strings& names, Refusal refusal) {
  Suggestions suggestions(typed);
  for (const std::string& name : names) suggestions.consider(name);
  return suggestions.addTo(std::move(refusal));
}

}  // namespace cellfuse
