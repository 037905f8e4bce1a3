#pragma once

#include <vector>

#include "ir/cell.h"

namespace cellfuse {

/// What each direction of ONNX's LSTM, GRU or RNN computes. Empty unless its weights are float32
/// constants and all runtimes read it alike.
std::vector<CellSpec> specsOfOnnxCell(const Node& node);

}  // namespace cellfuse
