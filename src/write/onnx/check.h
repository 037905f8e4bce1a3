#pragma once

#include "write/onnx/exporter.h"

namespace cellfuse::onnx_writer {

/// Completes the types of outputs that our own inference left open, and runs ONNX's full checker.
/// Neither reads the weights.
Status completeAndCheck(ExportedModel& exported, const Graph& graph);

}  // namespace cellfuse::onnx_writer
