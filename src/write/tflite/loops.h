#pragma once

#include "ir/graph.h"

namespace cellfuse::tflite_writer {

/// Replaces every Scan by its steps. Refuses one whose length is not fixed.
Status unrollScans(Graph& graph);

/// Turns Scans and Loops into Loops that have states only, as WHILE has.
void lowerLoops(Graph& graph);

}  // namespace cellfuse::tflite_writer
