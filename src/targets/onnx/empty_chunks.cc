#include "cells/tidy/batch.h"
#include "ir/walk.h"
#include "loops/empty.h"
#include "targets/onnx/cells.h"

namespace cellfuse::onnx_writer {
namespace {

// A cell with a mask has a select for its empty rows already.
bool handsStateOn(const Node& node, const Cell& cell) {
  return !cell.mask && !cell.spec.zeroWhenEmpty && !provenAtMost(1, cell.x->shape()[0]) &&
         ((cell.h0 && node.result(1)->isUsed()) || (cell.c0 && node.result(2)->isUsed()));
}

// The cell on one step of zeros, if x has none.
Values runOnOneStepOrMore(Builder& b, Cell cell, Value* isBusy) {
  Value* steps = b.sizeOf(cell.x, 0);
  Value* missing = b.cast(b.add(Op::Not, {isBusy}), DType::I64);
  cell.x = b.add(Op::Pad, {cell.x, b.shapeFrom({b.ints({0, 0, 0}), missing, b.ints({0, 0})})});
  Values results = b.cell(cell)->results();
  results[0] = b.sliceBetween(results[0], 0, b.intScalar(0), steps);
  return results;
}

}  // namespace

bool keepStatesOverEmptyChunks(Graph& graph, bool isStream) {
  bool changed = false;
  walk(graph.body(), [&](Node& node) {
    if (!isCell(node.op())) return;
    const Cell cell = Cell::of(node);
    if (!handsStateOn(node, cell)) return;
    Builder b(node);
    Value* isBusy = hasSteps(b, cell.x);
    // On no steps ONNX Runtime's LSTM and RNN give zeros, and its GRU ends the process. A stream
    // is never called so, and its calls are too short to pay for the copies.
    Values results = cell.spec.kind == CellKind::Gru && !isStream && !cells::otherDirectionOf(node)
                         ? runOnOneStepOrMore(b, cell, isBusy)
                         : b.cell(cell)->results();
    for (size_t i = 1; i < results.size(); ++i)
      if (Value* initial = i == 1 ? cell.h0 : cell.c0)
        results[i] = b.add(Op::Where, {isBusy, results[i], initial});
    for (Value* result : node.results()) result->replaceAllUsesWith(results[result->index()]);
    changed = true;
  });
  return changed;
}

}  // namespace cellfuse::onnx_writer
