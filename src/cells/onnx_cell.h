#pragma once

#include <memory>

#include "cells/target.h"

namespace cellfuse {

struct OnnxCellOptions {
  /// Refuses the cells that OpenVINO computes wrongly or cannot load.
  bool isForOpenVino = false;
  /// The LSTMs will become ONNX Runtime's int8 operator, which has one range for all of its input.
  bool quantizesLstms = false;
};

/// ONNX's LSTM, GRU and RNN.
std::unique_ptr<CellTarget> onnxCells(const OnnxCellOptions& options);

}  // namespace cellfuse
