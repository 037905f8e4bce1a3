#pragma once

#include "targets/tflite/integer/rewrite/rewriter.h"
#include "targets/tflite/integer/run/feed.h"

namespace cellfuse::tflite_writer::integer {

/// Is told now and then what a long calibration is doing.
using Progress = std::function<void(const std::string& activity)>;

/// An integer Program, and what the report says of it.
struct Outcome {
  Program program;
  IntegerInfo info;
  /// The layers that are one fused LSTM.
  std::set<std::string> fusedLayers;
};

/// Measures the float `program` on the samples, and finds the Plan with the least error. `start`
/// has the user's choices, and `recurrent` the layers as the report has them.
Result<Outcome> calibrate(const Program& program, Runtime runtime, const Feed& feed,
                          const Plan& start, const std::vector<Layer>& recurrent,
                          const Progress& progress);

}  // namespace cellfuse::tflite_writer::integer
