#pragma once

#include <algorithm>

#include "ir/graph.h"

// A stream has the same ports as a model that only keeps its source's state. The mark tells a
// reader of the file that the input may be cut into chunks anywhere.

namespace cellfuse {

inline constexpr const char* kStreamKey = "cellfuse.stream";

inline void markAsStream(Graph& graph) { graph.metadata.emplace_back(kStreamKey, "true"); }

inline bool isMarkedAsStream(const Graph& graph) {
  return std::ranges::count(graph.metadata, kStreamKey, &Metadata::value_type::first) > 0;
}

}  // namespace cellfuse
