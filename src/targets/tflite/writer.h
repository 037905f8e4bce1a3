#pragma once

#include <string>

#include "cellfuse/options.h"
#include "ir/graph.h"

namespace cellfuse::tflite_writer {

struct TfliteWriteOptions {
  /// Only what TFLite Micro runs.
  bool isForMicro = false;
  Quantization quantize = Quantization::None;
  /// Stores the weights as float16 where that loses nothing.
  bool keepFloat16 = false;
  /// Without variable tensors, LiteRT's reset does not reach the state that a model keeps.
  bool hasVariableTensors = true;
};

/// Writes a model with a signature for each graph, whole or not at all; if `path` is null, does
/// everything short of that. The graphs are lowered.
Status writeTflite(const std::vector<Graph*>& graphs, const std::string* path,
                   const TfliteWriteOptions& options);

}  // namespace cellfuse::tflite_writer
