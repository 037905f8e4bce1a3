#pragma once

#include <string>

#include "cellfuse/options.h"
#include "ir/graph.h"

namespace cellfuse {

struct TfliteWriteOptions {
  /// Only what TFLite Micro runs.
  bool isForMicro = false;
  /// Scans become their steps, one after the other.
  bool unroll = false;
  Quantization quantize = Quantization::None;
  /// Stores the weights as float16 where that loses nothing.
  bool keepFloat16 = false;
};

/// Refuses options that contradict each other, before any work is done.
Status checkTfliteOptions(const TfliteWriteOptions& options);

/// TFLite computes float16 in float32. Doing so from the start lets such cells fuse.
void widenForTflite(Graph& graph);

/// Writes a model with a signature for each graph, whole or not at all; if `path` is null, does
/// everything short of that. The graphs are widened, and their cells legal for TFLite. They are
/// rewritten, and are of no further use.
Status writeTflite(const std::vector<Graph*>& graphs, const std::string* path,
                   const TfliteWriteOptions& options);

}  // namespace cellfuse
