#include "cells/cell_clips.h"

#include "cells/value_bounds.h"
#include "ir/query.h"
#include "rewrite/patch.h"

namespace cellfuse {
namespace {

bool dropWhere(Graph& graph, const std::function<bool(const Node&, float)>& mayDrop) {
  std::vector<Node*> chosen;
  walk(graph.body(), [&](Node& node) {
    const std::optional<float> clip =
        node.is(Op::LstmCell) ? Cell::of(node).spec.cellClip : std::nullopt;
    if (clip && node.isUsed() && mayDrop(node, *clip)) chosen.push_back(&node);
  });
  for (Node* node : chosen) {
    if (node->isErased()) continue;
    Cell cell = Cell::of(*node);
    cell.spec.cellClip.reset();
    Patch patch(*node);
    patch.replaceResults(*node, patch.cell(cell)->results());
    const Status applied = std::move(patch).apply();
    CF_ASSERT(applied);
  }
  return !chosen.empty();
}

}  // namespace

Refusal cellStateIsClipped(const Location& where, double bound) {
  return refuse(Reason::CellClip, where,
                "cell state is clipped at {:g}, which ONNX's LSTM cannot express", bound)
      .note("--drop-cell-clip fuses it; the results then differ once the state reaches the clip");
}

bool dropUnreachableCellClips(Graph& graph) {
  cells::ValueBounds bounds;
  return dropWhere(graph, [&](const Node& node, float clip) {
    return bounds.ofCell(node).c.magnitude() <= clip;
  });
}

bool dropCellClips(Graph& graph, const std::function<void(const Diagnostic&)>& onWarning) {
  return dropWhere(graph, [&](const Node& node, float clip) {
    if (onWarning)
      onWarning(refuse(
          Reason::CellClipDropped, node.loc(),
          "its clip is dropped as asked, so results differ once the cell state passes {:g}", clip));
    return true;
  });
}

}  // namespace cellfuse
