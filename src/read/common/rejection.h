#pragma once

#include "ir/attributes.h"
#include "support/limits.h"

// A reader refuses by throwing, and readModel turns that into a Result. Nearly every line of a
// reader reads something that may be missing, and its caller could only pass that on.

namespace cellfuse {

/// A refusal of the reader's own. A reader that adds advice or tries another way catches only this,
/// so that the limits on a whole conversion, such as its memory, still end the reading.
struct Rejected : Refused {
  using Refused::Refused;
};

[[noreturn]] inline void reject(Refusal refusal) { throw Rejected(std::move(refusal)); }

template <class... Args>
[[noreturn]] void reject(Reason reason, Location where, fmt::format_string<Args...> text,
                         Args&&... args) {
  reject(refuse(reason, std::move(where), text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void malformed(fmt::format_string<Args...> text, Args&&... args) {
  reject(Reason::MalformedModel, {}, text, std::forward<Args>(args)...);
}

template <class... Args>
[[noreturn]] void malformedAt(Location where, fmt::format_string<Args...> text, Args&&... args) {
  reject(Reason::MalformedModel, std::move(where), text, std::forward<Args>(args)...);
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> text, Args&&... args) {
  reject(Reason::UnsupportedFeature, {}, text, std::forward<Args>(args)...);
}

/// Runs `work`, and gives `where` to a refusal that has no place yet.
template <class Work>
auto at(const Location& where, const Work& work) {
  try {
    return work();
  } catch (Refused& refused) {
    if (refused.refusal.node.empty()) refused.refusal.node = where;
    throw;
  }
}

/// For the results of code outside the readers.
template <class T>
T orThrow(Result<T> result) {
  if (!result) reject(result.error());
  return *std::move(result);
}

/// "a, b, c", with "and 5 more" in place of all but the first `most`.
std::string listed(Strings names, size_t most = SIZE_MAX);
inline constexpr size_t kNamesShown = 12;

/// Says which of `names` someone may have meant by `typed`, if any is close.
Refusal suggesting(std::string_view typed, const Strings& names, Refusal refusal);

}  // namespace cellfuse
