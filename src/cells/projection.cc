#include "cells/cells.h"
#include "cells/masks.h"
#include "cells/weights.h"
#include "ir/query.h"
#include "rewrite/patch.h"

namespace cellfuse {
namespace cells {
namespace {

// bool[T,B] or [T,1]: the first step that each row takes.
Value* firstStepsOf(Builder& b, const Cell& cell) {
  Value* valid = cell.mask
                     ? cell.mask
                     : b.fill(b.shapeFrom({b.sizeOf(cell.x, 0), b.intScalar(1)}), DType::Bool, 1);
  Value* seen = b.add(Op::CumSum, {b.cast(valid, DType::I64), b.intScalar(0)},
                      {{"reverse", cell.spec.reverse ? 1 : 0}});
  return b.add(Op::And, {valid, b.add(Op::Equal, {seen, b.intScalar(1)})});
}

// With h = m P' + p, the cell can carry m instead: h R' = m (R P)' + p R'. The first step reads h0,
// which no m need give, so its share (h0 - p) R' comes in through further columns of x.
Patch foldProjection(Node& root) {
  const Cell source = Cell::of(root);
  const Tensor& projection = *source.spec.projection;
  const std::optional<Tensor>& offset = source.spec.projectionBias;
  const DType dtype = projection.dtype();
  Patch patch(root);
  Value* zero = patch.scalar(dtype, 0);

  Cell cell = source;
  CellSpec& spec = cell.spec;
  spec.projection = spec.projectionBias = std::nullopt;
  spec.r = compute(Op::MatMul, {source.spec.r, projection});
  cell.h0 = nullptr;
  cell.origin.projection = source.spec.outputSize();
  if (offset) {
    const Tensor extra = compute(Op::MatMul, {source.spec.r, *offset});
    spec.bias = spec.bias ? compute(Op::Add, {*spec.bias, extra}) : extra;
  }
  if (offset || source.h0) {
    Value* share = source.h0 ? source.h0 : zero;
    if (offset) share = patch.add(Op::Sub, {share, patch.constant(*offset)});
    Value* columns =
        patch.add(Op::Where, {patch.unsqueeze(firstStepsOf(patch, source), {2}), share, zero});
    Value* shape =
        patch.shapeFrom({patch.sizeOf(cell.x, 0), patch.sizeOf(cell.x, 1), patch.intScalar(1)});
    cell.x = patch.concat({cell.x, patch.add(Op::Expand, {columns, shape})}, 2);
    spec.w = compute(Op::Concat, {spec.w, source.spec.r}, {{"axis", 1}});
    cell.origin.addedInputs = source.spec.outputSize();
  }

  Values results = patch.cell(cell)->results();
  for (const int i : {0, 1}) {
    results[i] =
        patch.add(Op::MatMul, {results[i], patch.constant(compute(Op::Transpose, {projection}))});
    if (offset) results[i] = patch.add(Op::Add, {results[i], patch.constant(*offset)});
  }
  if (cell.mask && offset)
    results[0] = patch.add(Op::Where, {patch.unsqueeze(cell.mask, {2}), results[0], zero});
  if (cell.mask && (offset || source.h0))
    results[1] =
        patch.add(Op::Where, {emptyRowsOf(patch, cell.mask),
                              source.h0 && !spec.zeroWhenEmpty ? source.h0 : zero, results[1]});
  patch.replaceResults(root, results);
  return patch;
}

}  // namespace
}  // namespace cells

bool foldProjections(Graph& graph, const CellTarget& target) {
  bool changed = false;
  walk(graph.body(), [&](Node& node) {
    if (node.is(Op::LstmCell) && Cell::of(node).spec.projection && !target.hasProjections() &&
        target.accept(node))
      changed |= static_cast<bool>(cells::foldProjection(node).apply());
  });
  return changed;
}

}  // namespace cellfuse
