#pragma once

#include <functional>
#include <vector>

#include "cellfuse/options.h"
#include "ir/graph.h"
#include "targets/target.h"
#include "targets/tflite/kernels.h"
#include "targets/tflite/small_weights.h"

namespace cellfuse::tflite_writer {

struct TfliteWriteOptions {
  /// Only what TFLite Micro runs.
  bool isForMicro = false;
  Quantization quantize = Quantization::None;
  /// Stores the weights as float16 where that loses nothing.
  bool keepFloat16 = false;
  /// The same for int8.
  bool keepInt8 = false;
  /// Without variable tensors, LiteRT's reset does not reach the state that a model keeps.
  bool hasVariableTensors = true;
  /// Is told what `quantize` has rounded to int8, before anything is written.
  std::function<void(const RoundedWeights&)> onRounded;
  /// Makes the float Program one on integers. Empty for a result that computes in float.
  std::function<Status(Program&)> toIntegers;
  /// Has the last word on the ports of the first subgraph. May be empty.
  std::function<void(Subgraph&)> finishPorts;
};

/// The operators of the lowered graphs, before anything is quantised.
Result<Program> floatProgramOf(const std::vector<Graph*>& graphs,
                               const TfliteWriteOptions& options);

/// Writes a model with a signature for each graph, whole or not at all; without a path, does
/// everything short of that. The graphs are lowered.
Result<Footprint> writeTflite(const std::vector<Graph*>& graphs,
                              const targets::Destination& destination,
                              const TfliteWriteOptions& options);

/// The same for a Program that is finished.
Result<Footprint> writeProgram(const Program& program, const targets::Destination& destination,
                               Runtime runtime);

}  // namespace cellfuse::tflite_writer
