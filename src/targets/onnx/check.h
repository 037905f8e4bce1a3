#pragma once

#include "targets/onnx/exporter.h"

namespace cellfuse::onnx_writer {

// Neither of these reads the weights.

/// Completes the types of outputs that our own inference left open.
Status completeOutputs(ExportedModel& exported, const Graph& graph);

/// Runs ONNX's full checker, after which the model is no longer fit to be written.
Status runChecker(ExportedModel& exported, const Graph& graph);

}  // namespace cellfuse::onnx_writer
