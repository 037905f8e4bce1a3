#include <algorithm>

#include "cells/chain.h"
#include "cells/describe.h"
#include "cells/explain.h"
#include "cells/repetition.h"
#include "ir/query.h"

namespace cellfuse::cells {
namespace {

// What lies between one step's product and the next one's that no cell has, if one node does.
std::optional<Refusal> obstacleBetween(const Application& step, const Application& next,
                                       Extras extras) {
  if (!isProduct(step.node->op()) || step.data->rank() != next.data->rank()) return std::nullopt;
  const Dependence follows(*step.node->parent(), {step.data});
  std::optional<Refusal> obstacle;
  for (const Rows& h : rowChoices(step.data)) {
    Atoms atoms;
    NormalForm form(atoms, std::cref(follows), extras);
    form.bind(h, atoms.leaf(kHiddenState, h.width()));
    const Result<Ranges> ranges = form.rangesOf({next.data, h.axes});
    if (ranges) return std::nullopt;
    const Reason reason = ranges.error().reason;
    if (!obstacle && (reason == Reason::NotACell || reason == Reason::Activation))
      obstacle = ranges.error();
  }
  return obstacle;
}

// Why a step's weights cannot go into a fused operator, whatever its equations are.
std::optional<Refusal> obstacleIn(const Application& step) {
  const Node& node = *step.node;
  if (const Node* maker = step.weights->producer())
    return refuse(Reason::VariableWeights, node.loc(),
                  "the weights of {} are computed by {}, and cellfuse fuses only constant ones",
                  node.opName(), maker->opName());
  if (!step.weights->constant())
    return refuse(Reason::VariableWeights, node.loc(),
                  "{} multiplies the state by a matrix that is not a constant", node.opName());
  if (isProduct(node.op()) || isCell(node.op())) return std::nullopt;
  return refuse(Reason::NotACell, node.loc(),
                "the step applies its weights with {}, in which cellfuse seeks no cell",
                node.opName());
}

// For a step that is a cell's, but does not continue the one before it.
Refusal whyUnchained(const Step& step, const Repetition& repetition) {
  for (const Input& input : step.inputs)
    if (std::ranges::count(repetition.nodes, input.rows.value->producer()) > 0)
      return refuse(Reason::NotACell, locationOf(input.rows.value),
                    "a step's input is computed from the output of an earlier one");
  return refuse(Reason::NotACell, step.h.value ? locationOf(step.h.value) : Location(),
                "the state does not go from one step to the next unchanged, as when it is reset");
}

// Adds what the search for cells finds from this step on. Returns that, if it is a cell.
std::optional<Chain> examine(const Application& step, Layer& layer, Extras extras) {
  if (const std::optional<Refusal> obstacle = obstacleIn(step)) {
    layer.refusal = obstacle;
    return std::nullopt;
  }
  Result<Chain> chain = chainFrom(*step.node, extras);
  if (!chain && chain.error().reason != Reason::Internal) layer.refusal = chain.error();
  // Any gate looks like one step of an RNN.
  if (!chain || (chain->links.size() == 1 && chain->equations.kind == CellKind::Rnn &&
                 !isCell(step.node->op())))
    return std::nullopt;
  layer.kind = nameOf(chain->equations.kind);
  const Rows& h = chain->links.front().hOut;
  if (const auto spec = specOf(chain->equations, h.width(), h.value->dtype())) {
    layer.hiddenSize = spec->units();
    layer.cells = {infoOf(*spec, layer.name)};
    layer.cells[0].skipsSteps = chain->links.back().step.flag.has_value();
  }
  if (const Status status = checkChain(*chain); !status) layer.refusal = status.error();
  return *std::move(chain);
}

Layer explain(const Repetition& repetition, Extras extras) {
  const std::vector<Application>& steps = repetition.steps;
  Layer layer{.name = steps[0].node->loc(), .form = "unrolled"};
  layer.refusal = refuse(Reason::NotACell, steps[1].node->loc(),
                         "{} steps share these weights, but cellfuse finds no LSTM, GRU or RNN "
                         "over an input in them",
                         steps.size());
  const size_t early = steps.size() > 2 ? 1 : 0;
  if (auto obstacle = obstacleBetween(steps[early], steps[early + 1], extras))
    layer.refusal = *obstacle;
  const std::optional<Chain> chain = examine(steps[1], layer, extras);
  if (chain && chain->links.size() == 1 && checkChain(*chain))
    layer.refusal = whyUnchained(chain->links[0].step, repetition);
  return layer;
}

Layer explain(const Application& step, Extras extras) {
  Layer layer{.name = step.node->loc(), .form = "step"};
  layer.refusal = refuse(Reason::NotACell, layer.name,
                         "a state comes in, passes a gate and goes out, but cellfuse finds no step "
                         "of an LSTM or GRU in that");
  examine(step, layer, extras);
  return layer;
}

}  // namespace

std::vector<UnrolledLayer> explainUnrolled(const Region& region, Extras extras) {
  std::vector<UnrolledLayer> layers;
  std::unordered_set<const Value*> explained;
  for (const Repetition& repetition : repetitionsIn(region)) {
    UnrolledLayer& found = layers.emplace_back(UnrolledLayer{explain(repetition, extras)});
    for (const Application& step : repetition.steps) found.steps.push_back(step.node);
    for (const Node* node : repetition.nodes)
      explained.insert(node->operands().begin(), node->operands().end());
  }
  // The states of a loop's body are explained with the loop.
  for (const Application& step : region.owner() ? std::vector<Application>() : gatedStepsIn(region))
    if (!explained.contains(step.weights)) layers.push_back({explain(step, extras), {step.node}});
  for (UnrolledLayer& found : layers)
    if (found.layer.refusal->node.empty()) found.layer.refusal->node = found.layer.name;
  return layers;
}

}  // namespace cellfuse::cells
