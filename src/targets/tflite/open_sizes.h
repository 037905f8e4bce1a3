#pragma once

#include <set>
#include <string>

#include "cellfuse/options.h"
#include "ir/graph.h"

namespace cellfuse::tflite_writer {

/// The sizes that --shape leaves open. Unlike those that only the source leaves open, the user
/// means to vary them.
class OpenSizes {
 public:
  OpenSizes() = default;
  /// The graph's inputs must still have the source's names.
  OpenSizes(const Graph& graph, const Options& options);

  /// Whether the batch of this cell node depends on one of them.
  bool hasBatchOf(const Node& cell) const;
  /// The same for any cell of the graph.
  bool hasBatchIn(const Graph& graph) const;

 private:
  std::set<std::string> symbols_;
};

}  // namespace cellfuse::tflite_writer
