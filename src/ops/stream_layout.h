#pragma once

#include <map>

#include "ops/axes.h"

namespace cellfuse {

/// Where a stream's own ports have their steps. It is empty for a graph that takes no chunks.
struct StreamLayout {
  /// The axis of time, by the input's position.
  std::map<size_t, int> inputs;
  std::vector<std::optional<Place>> outputs;
};

}  // namespace cellfuse
