#pragma once

#include <vector>

#include "cellfuse/report.h"
#include "ir/graph.h"

namespace cellfuse {

/// Stores the weights of a legalised graph's LSTMs, matrix products and embedding tables as int8,
/// for ONNX Runtime's dynamically quantised kernels. Adds a warning for each recurrent layer that
/// stays in float, as an LSTM does for OpenVINO.
std::vector<QuantizedLayer> quantizeForOnnx(Graph& graph, Target target,
                                            std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
