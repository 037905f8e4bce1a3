#include "cells/cells.h"

#include "cells/tidy/value_bounds.h"
#include "ir/walk.h"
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

bool dropUnreachableCellClips(Graph& graph) {
  cells::ValueBounds bounds;
  return dropWhere(graph, [&](const Node& node, float clip) {
    return bounds.ofCell(node).c.magnitude() <= clip;
  });
}

bool dropCellClips(Graph& graph, std::vector<Diagnostic>& warnings) {
  return dropWhere(graph, [&](const Node& node, float clip) {
    warnings.push_back(warning(
        Reason::CellClipDropped, node.loc(),
        "its clip is dropped as asked, so results differ once the cell state passes {:g}", clip));
    return true;
  });
}

}  // namespace cellfuse
