#pragma once

#include <functional>

#include "ir/graph.h"

// The clip on an LSTM's cell state, which ONNX's operator lacks.

namespace cellfuse {

Refusal cellStateIsClipped(const Location& where, double bound);

/// Drops it where no input of the model can make the state reach it.
bool dropUnreachableCellClips(Graph& graph);

/// Drops it everywhere, which changes the model. `onWarning` is told of each.
bool dropCellClips(Graph& graph, const std::function<void(const Diagnostic&)>& onWarning);

}  // namespace cellfuse
