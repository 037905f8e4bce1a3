#pragma once

#include <vector>

#include "cellfuse/options.h"
#include "targets/target.h"

// What TFLite asks of a model's inputs. Each change adds a warning.

namespace cellfuse::tflite_writer {

/// Fixes the inputs' batch if a cell can only be fused so, or with `isForMicro`: at the size that
/// the cell's x has, or else at 1. Variables need it fixed too, so `keepsStatesInside` does the
/// same for the kept states. Returns whether anything changed.
bool fixBatch(Graph& graph, bool isForMicro, bool keepsStatesInside,
              std::vector<Diagnostic>& warnings);

}  // namespace cellfuse::tflite_writer
