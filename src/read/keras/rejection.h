#pragma once

#include "support/limits.h"

namespace cellfuse::keras {

/// Carries a refusal out to readKeras. Nearly every line of a layer reads a setting that may be
/// missing or mistyped, so this reader throws where the others return.
/// An empty node is filled in with the layer at work.
using Rejection = Refused;

template <class... Args>
[[noreturn]] void malformed(fmt::format_string<Args...> text, Args&&... args) {
  throw Rejection(refuse(Reason::MalformedModel, {}, text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> text, Args&&... args) {
  throw Rejection(refuse(Reason::UnsupportedFeature, {}, text, std::forward<Args>(args)...));
}

/// Runs `work`, and gives `where` to a rejection that has no place yet.
template <class Work>
auto at(const Location& where, const Work& work) {
  try {
    return work();
  } catch (Rejection& rejection) {
    if (rejection.refusal.node.empty()) rejection.refusal.node = where;
    throw;
  }
}

template <class T>
T orThrow(Result<T> result) {
  if (!result) throw Rejection(result.error());
  return *std::move(result);
}

}  // namespace cellfuse::keras
