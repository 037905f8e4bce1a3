#pragma once

#include "cellfuse/report.h"
#include "targets/tflite/small_weights.h"

// What LiteRT's hybrid kernels lose. They round the weights once, and each row of their input anew.

namespace cellfuse::tflite_writer {

/// Refuses a cell node that loses far more with one scale for each gate, which is all that the
/// fused operators have, than with one for each row.
Status checkScalesOfGates(const Node& cell);

/// Adds the errors of the lowered graphs' layers, and of the whole model, to the report. Warns if
/// they are large.
void reportInt8Errors(const std::vector<Graph*>& graphs, const RoundedWeights& rounded,
                      Report& report);

}  // namespace cellfuse::tflite_writer
