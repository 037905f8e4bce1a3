#include "read/common/inputs.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/size_names.h"
#include "ir/verify.h"
#include "ops/infer/equal_sizes.h"
#include "ops/infer/infer.h"
#include "read/common/demanded_rank.h"
#include "read/common/rejection.h"
#include "support/suggest.h"

namespace cellfuse {
namespace {

bool lacksRank(const Value* value) { return value->type().isTensor() && !value->shape().hasRank(); }

bool contradicts(const Shape& requested, const Shape& declared) {
  if (!declared.hasRank()) return false;
  for (int axis = 0; axis < declared.rank(); ++axis)
    if (declared[axis].isConstant() && declared[axis] != requested[axis]) return true;
  return requested.rank() != declared.rank();
}

bool settleRank(Value* input, Port& port) {
  const std::optional<int> rank = demandedRank(input);
  if (!rank) return false;
  input->setType({input->dtype(), Shape::ofRank(*rank)});
  port.declared = input->type();
  return true;
}

}  // namespace

Shape requestedShape(const ReadOptions& options, const std::string& name, const Shape& declared) {
  for (const InputShape& requested : std::views::reverse(options.shapes)) {
    if (requested.name != name) continue;
    if (options.onOverride && contradicts(requested.shape, declared))
      options.onOverride(warning(Reason::Usage, name,
                                 "the shape {} replaces {}, which the model declares",
                                 requested.shape.str(), declared.str())
                             .note("sizes that the model holds as constants stay as they are"));
    return requested.shape;
  }
  return declared;
}

Shape inputShape(const ReadOptions& options, const std::string& name, const Type& declared) {
  const Shape shape = requestedShape(options, name, declared.shape);
  return options.openSizes ? options.openSizes(name, {declared.dtype, shape}) : shape;
}

Shape withOwnSymbols(const Shape& declared, const Graph& graph, const ReadOptions& options) {
  if (!declared.hasRank()) return declared;
  std::set<std::string> taken;
  const auto take = [&](const Shape& shape) {
    for (const Dim& size : shape.dims()) taken.insert(size.str());
  };
  for (const Value* input : graph.body().arguments()) take(input->shape());
  for (const InputShape& requested : options.shapes) take(requested.shape);
  Dims dims = declared.dims();
  for (Dim& size : dims) {
    const std::optional<std::string> name = size.symbolName();
    for (int use = 1; name; ++use) {
      size = namesake(*name, use);
      if (taken.insert(size.str()).second) break;
    }
  }
  return dims;
}

void checkShapeNames(const Graph& graph, const ReadOptions& options) {
  for (const InputShape& requested : options.shapes) {
    if (std::ranges::find(graph.inputs, requested.name, &Port::name) != graph.inputs.end())
      continue;
    std::string names;
    Suggestions suggestions(requested.name);
    for (const Port& port : graph.inputs) {
      names += (names.empty() ? "" : ", ") + port.name;
      suggestions.consider(port.name);
    }
    reject(suggestions.addTo(
        refuse(Reason::UnknownTensor, requested.name, "--shape names no input of the model")
            .note(names.empty() ? "it has no inputs" : "its inputs are " + names)));
  }
}

void settleInputRanks(Graph& graph) {
  const Values& inputs = graph.body().arguments();
  // One input's rank may settle another's, as when the two are concatenated.
  for (bool settled = true; settled;) {
    inferGraph(graph);
    settled = false;
    for (Value* input : inputs)
      if (lacksRank(input)) settled |= settleRank(input, graph.inputs[input->index()]);
  }
  const auto unsettled = std::ranges::find_if(inputs, lacksRank);
  if (unsettled == inputs.end()) return;

  Refusal refusal = refuse(Reason::UnknownRank, graph.inputs[(*unsettled)->index()].name,
                           "neither the file nor its uses settle the rank of this input");
  for (const Value* input : inputs | std::views::filter(lacksRank))
    refusal.advise(
        fmt::format("give its shape, as in --shape {0}=B,T,40, or --shape {0}= for a scalar",
                    graph.inputs[input->index()].name));
  reject(refusal);
}

void finishReading(Graph& graph, const ReadOptions& options) {
  checkShapeNames(graph, options);
  settleInputRanks(graph);
  orThrow(verify(graph));
  uniteEqualSizes(graph);
}

}  // namespace cellfuse
