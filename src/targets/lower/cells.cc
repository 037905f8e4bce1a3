#include <algorithm>

#include <set>
#include "cells/describe.h"
#include "cells/remark.h"
#include "cells/scan/recurrence.h"
#include "cells/tidy/batch.h"
#include "cells/tidy/masks.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "ops/quantized_lstm.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "rewrite/driver.h"
#include "targets/lower/cells.h"
#include "targets/lower/quantized_lstms.h"

namespace cellfuse::lowering {
namespace {

using namespace cells;

std::string directionOf(int64_t count, bool isReversed) {
  return count == 2 ? "bidirectional" : isReversed ? "reverse" : "forward";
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

Layer describe(const std::vector<Node*>& nodes) {
  const Cell first = Cell::of(*nodes.front());
  Layer layer{.name = nodes.front()->loc(),
              .form = nameOf(first.origin.form),
              .kind = std::string(nameOf(first.spec.kind)),
              .direction = directionOf(std::ssize(nodes), first.spec.reverse),
              .inputSize = first.spec.inputSize() - first.origin.addedInputs,
              .hiddenSize = first.spec.units()};
  std::vector<Cell> directions;
  for (const Node* node : nodes) {
    const Cell& cell = directions.emplace_back(Cell::of(*node));
    layer.cells.push_back(describe(cell, *node));
    if (cell.origin.error)
      layer.error = std::max<double>(layer.error.value_or(0), *cell.origin.error);
  }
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
    return lengths && !op::LengthMask(*lengths).isPacked();
  };
  note("lengths", isLengths);
  note("mask", [&](const Cell& cell) { return cell.mask && !isLengths(cell); });
  note("initial-state", [](const Cell& cell) { return cell.h0 || cell.c0; });
  return layer;
}

Layer legalize(const std::vector<Node*>& nodes, const targets::Target& target) {
  Layer layer = describe(nodes);
  Patch patch(*nodes.front());
  const Status accepted = target.accept(*nodes.front());
  layer.isFasterUnfused = accepted && target.isFasterAsLoop(*nodes.front());
  if (!accepted) {
    layer.direction.clear();
    layer.refusal = accepted.error();
    if (nodes.front()->operand(0)->shape()[0].is(1)) layer.features.emplace_back("one-step");
  }
  const std::vector<Values> results =
      accepted ? target.emit(patch, nodes)
               : std::vector<Values>{expandCell(patch, Cell::of(*nodes[0]))};
  for (size_t i = 0; i < nodes.size(); ++i) patch.replaceResults(*nodes[i], results[i]);
  const Status applied = std::move(patch).apply();
  CF_ASSERT(applied);
  return layer;
}

Layer legalizeWithPartner(Node& node, const targets::Target& target) {
  const Cell cell = Cell::of(node);
  for (Node* other : oppositesOf(node)) {
    const std::vector<Node*> pair =
        cell.spec.reverse ? std::vector{other, &node} : std::vector{&node, other};
    if (node.isBefore(*other) && Cell::of(*other).mask == cell.mask && target.accept(node) &&
        target.accept(*other) && target.canPair(Cell::of(*pair[0]), Cell::of(*pair[1])) &&
        !Dependence(*node.parent(), node.results())(other->result()))
      return legalize(pair, target);
  }
  return legalize({&node}, target);
}

// For ONNX's LSTM, GRU or RNN that did not become a cell.
Layer describeOperator(const Node& node) {
  const op::OnnxCell given(node);
  const auto size = [](const Dim& dim) { return dim.isConstant() ? dim.value() : 0; };
  Layer layer{
      .name = node.loc(),
      .form = nameOf(CellForm::Operator),
      .kind = std::string(nameOf(given.kind())),
      .direction = directionOf(given.directionCount(), given.direction() == op::Direction::Reverse),
      .inputSize = size(given.w()->shape()[2]),
      .hiddenSize = size(given.r()->shape()[2])};
  const std::optional<std::vector<Activation>> all = given.activations();
  for (int index = 0; all && index < given.directionCount(); ++index) {
    const auto each = std::ssize(*all) / given.directionCount();
    layer.cells.push_back(
        {.name = node.loc(),
         .activations = infosOf({all->begin() + index * each, all->begin() + (index + 1) * each}),
         .isReversed = index == 1 || given.direction() == op::Direction::Reverse,
         .hasBias = given.bias() != nullptr,
         .hasPeepholes = given.peepholes() != nullptr,
         .hasCoupledGates = given.couplesGates(),
         .resetsAfter = given.resetsAfter(),
         .clip = given.clip(),
         .skipsSteps = given.lengths() != nullptr});
  }
  return layer;
}

Layer legalizeOperator(Node& node, const targets::Target& target) {
  Patch patch(node);
  // The float operator is only made to be described.
  if (isQuantizedLstm(node)) return describeOperator(*addFloatLstm(patch, node));
  Layer layer = describeOperator(node);
  const Status accepted = target.acceptOperator(node);
  if (accepted) return layer;
  layer.direction.clear();
  layer.refusal = accepted.error();
  const Values results = expandOnnxCell(patch, node);
  if (results.empty()) return layer;  // The writer refuses it, and says why.
  patch.replaceResults(node, results);
  const Status applied = std::move(patch).apply();
  CF_ASSERT(applied);
  return layer;
}

bool legalizeIn(const Region& region, const targets::Target& target, std::vector<Layer>& layers) {
  std::set<std::shared_ptr<const Remark>> seen;
  bool changed = false;
  for (Node* node : region.nodes()) {
    if (node->isErased()) continue;
    const std::shared_ptr<const Remark> remark = node->remark;
    // An unrolled step that is a fused operator is no layer of its own.
    const bool isUnrolled = remark && !remark->isOfLoop;
    if (isUnrolled ? seen.insert(remark).second : remark && node->is(Op::Scan))
      std::ranges::copy(remark->layers, std::back_inserter(layers));
    if (node->is(Op::Loop))
      layers.push_back({.name = node->loc(),
                        .form = nameOf(CellForm::Loop),
                        .refusal = explainLoop(*node),
                        .isRecurrent = isRecurrentLoop(*node)});
    for (const auto& nested : node->regions()) changed |= legalizeIn(*nested, target, layers);
    if (!isCell(node->op()) && !isOnnxCell(node->op()) && !isQuantizedLstm(*node)) continue;
    Layer layer =
        isCell(node->op()) ? legalizeWithPartner(*node, target) : legalizeOperator(*node, target);
    if (!isUnrolled) layers.push_back(std::move(layer));
    changed = true;
  }
  return changed;
}

Result<Patch> scanInsteadOfHold(Node& root) {
  Patch patch(root);
  Value* y = root.operand(0);
  Value* first = op::Masked(root).firstState();
  if (!first) first = patch.scalar(y->dtype(), 0);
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

bool legalizeCells(Graph& graph, const targets::Target& target, std::vector<Layer>& layers) {
  bool changed = legalizeIn(graph.body(), target, layers);
  // In this order, because a cf.Hold is cheaper while its mask still shows that it is lengths.
  if (target.abilities.canPack)
    changed |= applyRule(graph, "lower-hold", on<Op::Hold>, [&](Node& root) {
      const op::Masked hold(root);
      Patch patch(root);
      patch.replace(root.result(), Packing(patch, hold.mask(), target.abilities.scatter)
                                       .hold(hold.sequence(), hold.firstState()));
      return patch;
    });
  return applyRule(graph, "lower-length-mask", on<Op::LengthMask>, lowerLengthMask) || changed;
}

void scanInsteadOfHolds(Graph& graph) {
  applyRule(graph, "scan-instead-of-hold", on<Op::Hold>, scanInsteadOfHold);
}

}  // namespace cellfuse::lowering
