#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "ops/axes.h"
#include "stream/carry.h"
#include "stream/sizes.h"
#include "stream/time_axes.h"

namespace cellfuse::stream {

/// The edits after which a graph takes chunks.
struct Plan {
  using Edit = std::function<void(Node&, Carrier&, const SteadySizes&)>;

  /// Apply them in the order of the graph, and infer each node before and after its own.
  std::unordered_map<const Node*, std::vector<Edit>> edits;
  SteadySizes sizes;
  /// The cells and Scans that step along time.
  std::vector<const Node*> recurrences;
  /// Where each of the model's own outputs has its steps, if it has any.
  std::vector<std::optional<Place>> outputs;
};

/// Follows time from the inputs to the outputs, and proves of each node on the way that chunks give
/// what the whole sequence does. It changes nothing.
Result<Plan> planChunks(const Graph& graph, const std::vector<TimeAxis>& timeAxes);

}  // namespace cellfuse::stream
