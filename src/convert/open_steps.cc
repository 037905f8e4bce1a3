#include "convert/open_steps.h"

#include "convert/optimize.h"
#include "ir/kept_state.h"

namespace cellfuse {
namespace {

std::optional<Dim> openAxis(int axis, Source& source, const ModelPlace& model,
                            ReadOptions options) {
  const Dim steps = Dim::symbol("steps");
  const Graph& graph = *source.graph;
  const size_t given = options.shapes.size();
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i) {
    const Value* input = graph.body().arguments()[i];
    Dims dims = input->shape().dims();
    for (const Dim& size : dims)
      if (size == steps) return std::nullopt;
    // Tokens have no axis of features.
    const bool isSequence = input->rank() >= (isInteger(input->dtype()) ? 2 : 3);
    if (!isSequence || !dims[axis].is(1) || graph.inputs[i].defaultValue) continue;
    dims[axis] = steps;
    options.shapes.push_back({graph.inputs[i].name, dims});
  }
  if (options.shapes.size() == given) return std::nullopt;
  options.onOverride = nullptr;
  if (const Result<Source> trial = readModel(model, options);
      !trial || !canStreamAlong(*trial->graph, steps))
    return std::nullopt;
  Result<Source> open = readModel(model, options);
  if (!open) return std::nullopt;
  source = *std::move(open);
  return steps;
}

}  // namespace

std::optional<Dim> openSingleSteps(Source& source, const ModelPlace& model,
                                   const ReadOptions& options) {
  const std::optional<Dim> batchFirst = openAxis(1, source, model, options);
  return batchFirst ? batchFirst : openAxis(0, source, model, options);
}

}  // namespace cellfuse
