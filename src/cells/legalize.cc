#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "cells/cells.h"
#include "cells/describe.h"
#include "cells/expand.h"
#include "cells/explain.h"
#include "cells/masks.h"
#include "cells/recurrence.h"
#include "ir/query.h"
#include "loops/loops.h"
#include "rewrite/driver.h"

namespace cellfuse {
namespace cells {
namespace {

Layer describe(const std::vector<Cell>& directions, const Location& name) {
  const Cell& first = directions.front();
  Layer layer{.name = name,
              .form = first.origin.form,
              .kind = std::string(nameOf(first.spec.kind)),
              .direction = directions.size() == 2 ? "bidirectional"
                           : first.spec.reverse   ? "reverse"
                                                  : "forward",
              .inputSize = first.spec.inputSize() - first.origin.addedInputs,
              .hiddenSize = first.spec.units()};
  const auto note = [&](std::string feature, auto has) {
    if (std::ranges::any_of(directions, has)) layer.features.push_back(std::move(feature));
  };
  note("peepholes", [](const Cell& cell) { return cell.spec.peepholes.has_value(); });
  note("projection",
       [](const Cell& cell) { return cell.origin.projection > 0 || cell.spec.projection; });
  note("reset-after", [](const Cell& cell) { return cell.spec.resetAfter; });
  note("clip", [](const Cell& cell) { return cell.spec.clip.has_value(); });
  note("cell-clip", [](const Cell& cell) { return cell.spec.cellClip.has_value(); });
  note("layer-norm", [](const Cell& cell) { return cell.spec.layerNorm.has_value(); });
  const auto isLengths = [](const Cell& cell) {
    const Node* lengths = cell.mask ? cell.mask->producer(Op::LengthMask) : nullptr;
    return lengths && !lengths->attrs().has("packed");
  };
  note("lengths", isLengths);
  note("mask", [&](const Cell& cell) { return cell.mask && !isLengths(cell); });
  note("initial-state", [](const Cell& cell) { return cell.h0 || cell.c0; });
  for (const Cell& cell : directions)
    if (cell.origin.error)
      layer.error = std::max<double>(layer.error.value_or(0), *cell.origin.error);
  return layer;
}

CellInfo describe(const Cell& cell, const Node& node) {
  CellInfo info = infoOf(cell.spec, node.loc());
  info.skipsSteps = cell.mask != nullptr;
  if (cell.origin.projection > 0) {
    info.projectionSize = cell.origin.projection;
    // Folding leaves the same trace for a bias as for an initial state. A bias may be zero.
    info.hasProjectionBias = cell.origin.addedInputs > 0;
  }
  return info;
}

Layer legalize(const std::vector<Node*>& nodes, const CellTarget& target) {
  std::vector<Cell> directions;
  directions.reserve(nodes.size());
  for (const Node* node : nodes) directions.push_back(Cell::of(*node));
  Layer layer = describe(directions, nodes.front()->loc());
  for (size_t i = 0; i < nodes.size(); ++i)
    layer.cells.push_back(describe(directions[i], *nodes[i]));
  Patch patch(*nodes.front());
  const Status accepted = target.accept(*nodes.front());
  if (!accepted) {
    layer.direction.clear();
    layer.refusal = accepted.error();
  }
  const std::vector<Values> results =
      accepted ? target.emit(patch, nodes) : std::vector<Values>{expandCell(patch, directions[0])};
  for (size_t i = 0; i < nodes.size(); ++i) patch.replaceResults(*nodes[i], results[i]);
  const Status applied = std::move(patch).apply();
  CF_ASSERT(applied);
  return layer;
}

bool arePartners(const Node& first, const Node& second, const CellTarget& target) {
  const Cell forward = Cell::of(first);
  const Cell backward = Cell::of(second);
  return !forward.spec.reverse && backward.spec.reverse && forward.mask == backward.mask &&
         target.accept(first) && target.accept(second) && target.canPair(forward, backward);
}

Layer legalizeWithPartner(Node& node, const CellTarget& target) {
  const Cell cell = Cell::of(node);
  std::vector<Node*> later;
  for (const Use& use : cell.x->uses())
    if (use.user->is(node.op()) && use.operand == 0 && use.user->parent() == node.parent() &&
        node.isBefore(*use.user))
      later.push_back(use.user);
  std::ranges::sort(later, [](const Node* a, const Node* b) { return a->isBefore(*b); });
  for (Node* other : later) {
    const std::vector<Node*> pair =
        cell.spec.reverse ? std::vector{other, &node} : std::vector{&node, other};
    if (arePartners(*pair[0], *pair[1], target) &&
        !Dependence(*node.parent(), node.results())(other->result()))
      return legalize(pair, target);
  }
  return legalize({&node}, target);
}

void legalizeIn(const Region& region, const CellTarget& target, std::vector<Layer>& layers) {
  std::unordered_map<const Node*, Layer> unrolled;
  std::unordered_set<const Node*> steps;  // One that is a fused operator is no layer of its own.
  for (UnrolledLayer& found : explainUnrolled(region, target.extras())) {
    unrolled.emplace(found.steps.front(), std::move(found.layer));
    steps.insert(found.steps.begin(), found.steps.end());
  }
  for (Node* node : region.nodes()) {
    if (node->isErased()) continue;
    if (const auto found = unrolled.find(node); found != unrolled.end())
      layers.push_back(found->second);
    if (node->is(Op::Scan))
      std::ranges::move(explainScan(*node, target.extras()), std::back_inserter(layers));
    if (node->is(Op::Loop))
      layers.push_back({.name = node->loc(),
                        .form = "loop",
                        .refusal = explainLoop(*node),
                        .isRecurrent = isRecurrentLoop(*node)});
    const bool isLayer = !steps.contains(node);
    if (isLayer && (node->is(Op::LSTM) || node->is(Op::GRU) || node->is(Op::RNN)))
      layers.push_back(explainOnnxCell(*node));
    for (const auto& nested : node->regions()) legalizeIn(*nested, target, layers);
    if (!isCell(node->op())) continue;
    Layer layer = legalizeWithPartner(*node, target);
    if (isLayer) layers.push_back(std::move(layer));
  }
}

template <Scatter kScatter>
Result<Patch> lowerHold(Node& root) {
  Patch patch(root);
  patch.replace(root.result(),
                Packing(patch, root.operand(1), kScatter).hold(root.operand(0), root.operand(2)));
  return patch;
}

Result<Patch> scanInsteadOfHold(Node& root) {
  Patch patch(root);
  Value* y = root.operand(0);
  Value* first = root.operand(2) ? root.operand(2) : patch.scalar(y->dtype(), 0);
  first = patch.add(Op::Expand, {first, patch.shapeFrom({patch.sizeOf(y, 1), patch.sizeOf(y, 2)})});
  std::unique_ptr<Region> body = patch.newRegion();
  Value* held = body->addArgument(first->type());
  Value* step = body->addArgument(first->type());
  Value* isValid = body->addArgument({DType::Bool, Dims{y->shape()[1], 1}});
  Value* next = Builder(*body, root.loc()).add(Op::Where, {isValid, step, held});
  body->setResults({next, next});
  const Values sequences{y, patch.unsqueeze(root.operand(1), {2})};
  patch.replace(root.result(), patch.addScan({first}, sequences, std::move(body))->result(1));
  return patch;
}

Result<Patch> lowerLengthMask(Node& root) {
  Patch patch(root);
  Value* time = patch.unsqueeze(patch.iota(root.operand(1)), {1});
  patch.replace(root.result(),
                patch.add(Op::Less, {time, patch.cast(root.operand(0), DType::I64)}));
  return patch;
}

}  // namespace
}  // namespace cells

std::vector<Layer> legalizeCells(Graph& graph, const CellTarget& target) {
  std::vector<Layer> layers;
  cells::legalizeIn(graph.body(), target, layers);
  // In this order, because a cf.Hold is cheaper while its mask still shows that it is lengths.
  const Rule holds[] = {{"lower-hold", on<Op::Hold>,
                         target.scatter() == Scatter::Add ? cells::lowerHold<Scatter::Add>
                                                          : cells::lowerHold<Scatter::Overwrite>}};
  constexpr Rule kMasks[] = {{"lower-length-mask", on<Op::LengthMask>, cells::lowerLengthMask}};
  if (target.canPack()) applyRules(graph, holds);
  applyRules(graph, kMasks);
  return layers;
}

void scanInsteadOfHolds(Graph& graph) {
  constexpr Rule kRules[] = {{"scan-instead-of-hold", on<Op::Hold>, cells::scanInsteadOfHold}};
  applyRules(graph, kRules);
}

}  // namespace cellfuse
