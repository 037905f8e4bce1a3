#pragma once

#include <set>
#include <string>

#include "cellfuse/diagnostic.h"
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

/// CompiledModel makes its buffers before it runs, and writes past one that proves too small. This
/// warns of the first output with a size that does not follow from the sizes of the inputs.
void warnOfLateSizes(const Graph& graph, std::vector<Diagnostic>& warnings);

}  // namespace cellfuse::tflite_writer
