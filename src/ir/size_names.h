#pragma once

#include <optional>
#include <set>
#include <string>

#include "ir/dim.h"

// Files give one name to sizes that differ, so each use of a name gets a symbol of its own: T, then
// T?2, T?3 and so on. Such symbols are namesakes, and users see all of them as T.

namespace cellfuse {

/// The symbol for the `use`th axis that a file calls `name`, counted from 1.
Dim namesake(const std::string& name, int use);

/// What users call this size, if anything. A broadcast of namesakes has their name too.
std::optional<std::string> publicNameOf(const Dim& size);

/// Whether users know both sizes by one name. That suggests that they are equal, but is no proof.
bool areNamesakes(const Dim& a, const Dim& b);

/// The symbols that `size` is a broadcast of, or is itself. Empty if it is anything else.
std::set<std::string> broadcastSymbolsOf(const Dim& size);

}  // namespace cellfuse
