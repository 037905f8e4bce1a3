#include "convert/open_calls.h"

#include <algorithm>
#include <set>

#include "ir/walk.h"
#include "ops/infer/infer.h"

namespace cellfuse {
namespace {

Type withSize(const Type& type, int axis, const Dim& size) {
  Dims dims = type.shape.dims();
  dims.at(axis) = size;
  return {type.dtype, dims};
}

// The symbols of the inputs' axes other than time.
std::set<std::string> steadySymbolsOf(const Graph& graph, const StreamLayout& layout) {
  std::set<std::string> symbols;
  for (const Value* input : graph.body().arguments()) {
    const auto time = layout.inputs.find(input->index());
    const Type steady =
        time == layout.inputs.end() ? input->type() : withSize(input->type(), time->second, 1);
    for (const Dim& size : steady.shape.dims())
      for (const std::string& symbol : size.symbols()) symbols.insert(symbol);
  }
  return symbols;
}

}  // namespace

Status checkOpenCalls(const Graph& graph, const StreamLayout& layout,
                      const targets::Target& target) {
  if (!layout.declaredSteps) return ok();
  // The target may have taken it for a part of the batch, and given it a number.
  bool isInBatch = std::ranges::any_of(layout.inputs, [&](const auto& time) {
    return graph.body().arguments()[time.first]->shape()[time.second].isConstant();
  });
  const std::set<std::string> steady = steadySymbolsOf(graph, layout);
  const auto isSteady = [&](const std::string& symbol) { return steady.contains(symbol); };
  walk(graph.body(), [&](const Node& node) {
    if (!isCell(node.op())) return;
    const Cell cell = Cell::of(node);
    const Dim batch = cell.x->shape()[1];
    isInBatch |= !(batch.isKnown() && std::ranges::all_of(batch.symbols(), isSteady)) &&
                 target.acceptKind(cell.spec, node.loc());
  });
  if (!isInBatch) return ok();
  return refuse(Reason::BatchAssumed, {}, "a fused layer has the steps of a call in its batch");
}

std::vector<Type> declaredInterfaceOf(Graph& graph, const StreamLayout& layout) {
  const int64_t steps = layout.declaredSteps.value_or(layout.chunk);
  const Values inputs = graph.body().arguments();
  std::vector<Type> open;
  for (const Value* input : inputs) open.push_back(input->type());
  for (const auto& [input, axis] : layout.inputs)
    inputs[input]->setType(withSize(open[input], axis, steps));
  inferGraph(graph);
  std::vector<Type> types;
  for (const Values* ports : {&inputs, &graph.body().results()})
    for (const Value* port : *ports) types.push_back(port->type());
  for (Value* input : inputs) input->setType(open[input->index()]);
  inferGraph(graph);

  // Inference loses count where the steps of a delay are cut off and put back.
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    const auto& [place, rate, delay] = layout.outputs[i];
    if (!place) continue;
    Type& type = types[inputs.size() + i];
    const Dim size = place->outer * place->inner * (steps / layout.chunk * rate);
    if (size.isConstant() && type.shape.hasRank()) type = withSize(type, place->axis, size);
  }
  return types;
}

}  // namespace cellfuse
