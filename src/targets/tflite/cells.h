#pragma once

#include "ir/cell.h"
#include "rewrite/builder.h"
#include "support/result.h"

// Cells as TFLite's sequence operators: cf.Lstm and cf.Rnn without masks, of a fixed batch.

namespace cellfuse::tflite_writer {

Status acceptCellKind(const CellSpec& spec, const Location& where, bool isForMicro);
/// A cell that lacks only the fixed batch is refused with Reason::BatchAssumed.
Status acceptCell(const Node& node, bool isForMicro);
/// Whether LiteRT takes clearly less time for an accepted float cell in plain operators.
bool isLoopFaster(const Node& node);
Values emitCell(Builder& b, const Node& node);

/// Why one of ONNX's recurrent operators that did not become a cell is written as a loop.
Refusal refuseOperator(const Node& node);

}  // namespace cellfuse::tflite_writer
