#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "cellfuse/layer.h"
#include "cells/cells.h"
#include "ir/graph.h"

namespace cellfuse {

struct OptimizeOptions {
  /// Called after each stage with the stage's name. May be empty.
  std::function<void(std::string_view stage, const Graph& graph)> afterStage;
  /// The user promises that every mask is true for the first steps of a row, and false after them.
  bool assumeRightPadded = false;
  /// LSTMs lose the clip on their cell state.
  bool dropCellClip = false;
  /// An ONNX result avoids what OpenVINO computes wrongly or cannot load.
  bool isForOpenVino = false;
  /// The runtime will round the layers' inputs to bytes.
  bool roundsInputs = false;
  /// The result takes its sequences in chunks.
  bool stream = false;
  /// With `stream`: the shapes that the first inputs get back, for a target that needs fixed ones.
  std::vector<Shape> chunkShapes;
  /// May be empty.
  std::function<void(const Diagnostic&)> onWarning;
  /// May be empty.
  StepsObserver onSteps;
};

/// Whether the graph could take chunks along the axes of size `length`. It is used up.
bool canStreamAlong(Graph& graph, const Dim& length);

/// Everything between a reader and the ONNX writer. Afterwards the graph holds only ONNX's
/// operators, foreign ones and cf.Flip. Returns the recurrent layers in the order of the graph.
Result<std::vector<Layer>> optimizeForOnnx(Graph& graph, const OptimizeOptions& options);

/// The same for the TFLite writer, which also takes lists and the cells of tfliteCells().
Result<std::vector<Layer>> optimizeForTflite(Graph& graph, const OptimizeOptions& options,
                                             bool isForMicro, std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
