#pragma once

#include "ir/cell.h"
#include "rewrite/builder.h"

namespace cellfuse::cells {

/// Whether one bidirectional node can compute both cells.
bool canPair(const Cell& forward, const Cell& backward);

/// Emits one ONNX LSTM, GRU or RNN for a cell, or for a forward and a backward one. None has a
/// projection. Returns the results of each cell.
std::vector<Values> emitOnnxCell(Builder& b, const std::vector<Cell>& directions);

}  // namespace cellfuse::cells
