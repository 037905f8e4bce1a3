#pragma once

#include <vector>

#include "rewrite/builder.h"

// The lowerings that TFLite needs beyond those of targets/lower.

namespace cellfuse::tflite_writer {

/// Moves products back into the Scans that they feed, where that makes the sequences smaller.
void shrinkScannedInputs(Graph& graph);

/// Turns Scans and Loops into Loops that have states only, as WHILE has.
void lowerLoops(Graph& graph, bool isForMicro);

/// Restores the infinities that the runtimes' arithmetic turns into finite numbers, where the model
/// deals in them. The graph is of primitives, and its Loops have states only.
void keepInfinities(Graph& graph);

/// For a cf.ChannelsLast: a convolution along three axes as one along two. Nothing for any other.
Values convolutionByPlanes(Builder& b, const Node& node);
/// Does that to the dilated ones, for which TensorFlow Lite 2.14 spoils other tensors.
void splitDilatedVolumes(Graph& graph);

/// Merges axes where an operator has more than its kernel takes.
void fitRanks(Graph& graph, bool isForMicro);

/// Micro gets int32 for int64. This refuses a graph of primitives whose numbers need more, and
/// warns of the ports that change, and of any limit on what the result may be fed.
Status checkNarrowing(const Graph& graph, std::vector<Diagnostic>& warnings);

/// Spells out the primitives that TFLite Micro lacks, where it can.
void lowerForMicro(Graph& graph);

}  // namespace cellfuse::tflite_writer
