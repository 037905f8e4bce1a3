#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_reader {

/// Refuses an LSTM, GRU or RNN whose weights and states contradict its sizes, which ONNX's checker
/// lets pass. One in a branch may never run, and is left alone.
void checkCellShapes(const Region& region);

}  // namespace cellfuse::onnx_reader
