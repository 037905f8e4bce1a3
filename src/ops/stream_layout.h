#pragma once

#include <map>

#include "ops/axes.h"

namespace cellfuse {

/// Where a stream's own ports have their steps. It is empty for a graph that takes no chunks.
struct StreamLayout {
  struct Output {
    /// Nothing for an output without time.
    std::optional<Place> place;
    /// The steps that one chunk gives.
    int64_t rate = 0;
    /// The steps that come before the source's first. Without time: the chunks that come before the
    /// one after which the source has an answer.
    int64_t delay = 0;
  };

  /// The axis of time, by the input's position.
  std::map<size_t, int> inputs;
  std::vector<Output> outputs;
  /// The fewest steps of a call.
  int64_t chunk = 1;
  /// Where a source's fixed length is no whole number of chunks, its answer may come only with the
  /// chunk that holds its last step. These are the steps of that chunk that follow it.
  int64_t unusedSteps = 0;
  /// The length of a call that the ports are to declare, although the graph takes any.
  std::optional<int64_t> declaredSteps;
};

}  // namespace cellfuse
