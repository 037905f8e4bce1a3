#pragma once

#include "ir/graph.h"

// The lowerings that TFLite needs beyond those of targets/lower.

namespace cellfuse::tflite_writer {

/// Turns Scans and Loops into Loops that have states only, as WHILE has.
void lowerLoops(Graph& graph);

/// Restores the infinities that the runtimes' arithmetic turns into finite numbers, where the model
/// deals in them. The graph is of primitives, and its Loops have states only.
void keepInfinities(Graph& graph);

/// Merges axes where an operator has more than its kernel takes.
void fitRanks(Graph& graph, bool isForMicro);

/// Spells out the primitives that TFLite Micro lacks, where it can.
void lowerForMicro(Graph& graph);

}  // namespace cellfuse::tflite_writer
