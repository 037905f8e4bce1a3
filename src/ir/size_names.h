#pragma once

#include <optional>
#include <set>
#include <string>

#include "ir/type.h"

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

// A pinned size has a number, but is a symbol so that nothing folds it (convert/fixed_sizes.h).
// Where a size decides what an operator means, ask for its number.

Dim pinnedSize(size_t index, int64_t number);
/// With its number, if all its symbols are pinned.
Dim unpinned(const Dim& size);
Shape unpinned(const Shape& shape);
/// A message with the numbers for the pinned sizes in it.
std::string unpinned(const std::string& text);

}  // namespace cellfuse
