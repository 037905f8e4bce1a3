#include "stream/stream.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/indexing.h"
#include "ir/kept_state.h"
#include "ir/query.h"
#include "ir/stream_mark.h"
#include "shapes/infer.h"
#include "stream/plan.h"
#include "stream/respell.h"

namespace cellfuse {
namespace stream {
namespace {

/// State that the source keeps between calls.
struct Kept {
  Location owner;
  Value* before;
  Value* after;
  std::optional<Tensor> saved;
};

std::vector<Kept> keptStatesOf(const Graph& graph) {
  std::vector<Kept> states;
  size_t output = ownPortCount(graph.outputs);
  for (size_t i = ownPortCount(graph.inputs); i < graph.inputs.size(); ++i)
    states.push_back({keeperOf(graph.inputs[i]), graph.body().arguments()[i],
                      graph.body().results().at(output++), graph.inputs[i].defaultValue});
  return states;
}

// The states must be unused by now.
void dropKeptInputs(Graph& graph, const std::vector<Kept>& kept) {
  for (const Kept& state : kept) {
    graph.inputs.erase(graph.inputs.begin() + state.before->index());
    graph.body().eraseArgument(state.before->index());
  }
}

void dropKeptOutputs(Graph& graph) {
  Values results = graph.body().results();
  results.resize(ownPortCount(graph.outputs));
  graph.outputs.resize(results.size());
  graph.body().setResults(results);
}

// The cell or Scan whose own state this is, handed from the end of one call to the start of the
// next; else null. Only then do many calls equal one long one.
const Node* layerContinuedBy(const Kept& state) {
  const Node* turn = state.after->producer(Op::Transpose);
  const Value* last = beforeReshapes(turn ? turn->operand(0) : state.after);
  const Node* layer = last->producer();
  if (!layer || !(isCell(layer->op()) || layer->is(Op::Scan))) return nullptr;
  const int64_t scanStates = layer->operandCount() - layer->attrs().getInt("num_scan_inputs");
  if (isCell(layer->op()) ? last->index() == 0 : last->index() >= scanStates) return nullptr;

  Value* entry = layer->operand(last->index() + (isCell(layer->op()) ? 1 : 0));
  if (!entry) return nullptr;
  const Node* turnBack = turn ? entry->producer(Op::Transpose) : nullptr;
  if (turn && (!turnBack || last != turn->operand(0) ||
               permutationOf(*turnBack) != inversePermutation(permutationOf(*turn))))
    return nullptr;
  Value* value = turnBack ? turnBack->operand(0) : entry;
  if (beforeReshapes(value) != state.before) return nullptr;
  for (; value != state.before; value = value->producer()->operand(0))
    if (value != entry && value->uses().size() != 1) return nullptr;
  // At masked steps a layer may also put its initial state out.
  const auto isOwn = [&](const Use& use) {
    return use.user->is(Op::Shape) || (use.user->is(Op::Hold) && use.operand == 2) ||
           (use.user == layer && std::ranges::count(layer->operands(), entry) == 1);
  };
  const bool isAlone = entry == state.before || state.before->uses().size() == 1;
  return isAlone && std::ranges::all_of(entry->uses(), isOwn) ? layer : nullptr;
}

Result<Plan> planWithKeptStates(const Graph& graph, const std::vector<TimeAxis>& timeAxes,
                                const std::vector<Kept>& kept) {
  CF_ASSIGN(Plan plan, planChunks(graph, timeAxes));
  for (const Kept& state : kept) {
    if (std::ranges::count(plan.recurrences, layerContinuedBy(state)) == 0)
      return refuse(Reason::LooksAhead, state.owner, "it changes with each call, not each step");
    CF_TRY(plan.sizes.stateType(state.owner, state.before->type()));
  }
  return plan;
}

// Fixed lengths become symbols, one for each length.
void openTimeAxes(Graph& graph, const std::vector<TimeAxis>& timeAxes) {
  std::set<std::string> taken;
  for (const Value* input : graph.body().arguments())
    for (const Dim& size : input->shape().dims())
      for (std::string& symbol : size.symbols()) taken.insert(std::move(symbol));
  std::map<int64_t, std::string> names;
  for (const auto& [input, axis] : timeAxes) {
    Dims dims = input->shape().dims();
    if (!dims[axis].isConstant()) continue;
    std::string& name = names[dims[axis].value()];
    for (int count = 0; name.empty(); ++count) {
      const std::string candidate = count == 0 ? "steps" : fmt::format("steps_{}", count);
      if (taken.insert(candidate).second) name = candidate;
    }
    dims[axis] = Dim::symbol(name);
    input->setType({input->dtype(), dims});
    input->setContents(std::nullopt);
    graph.inputs[input->index()].declared = input->type();
  }
}

Status takeChunks(Graph& graph, const std::vector<TimeAxis>& timeAxes, const Plan& plan,
                  const std::vector<Kept>& kept) {
  markAsStream(graph);
  openTimeAxes(graph, timeAxes);
  Builder start(*graph.body().front());
  const std::vector<Node*> nodes = graph.body().nodes();
  dropKeptOutputs(graph);
  for (const Kept& state : kept) {
    CF_ASSIGN(const Type type, plan.sizes.stateType(state.owner, state.before->type()));
    state.before->replaceAllUsesWith(
        state.saved ? start.constant(*state.saved)
                    : start.fill(plan.sizes.vectorOf(start, type.shape.dims()), type.dtype, 0));
  }
  dropKeptInputs(graph, kept);

  States states(graph);
  Carrier carrier(states);
  for (Node* node : nodes) {
    inferNode(*node);
    const auto edits = plan.edits.find(node);
    if (edits == plan.edits.end()) continue;
    for (const Plan::Edit& edit : edits->second) edit(*node, carrier, plan.sizes);
    inferNode(*node);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    if (graph.body().results()[i]->type().isTensor())
      graph.outputs[i].declared = graph.body().results()[i]->type();
  return states.finish();
}

// One call of the result is one call of the source.
Status exposeKeptStates(Graph& graph, const std::vector<Kept>& kept) {
  SteadySizes sizes;
  for (size_t i = 0; i < ownPortCount(graph.inputs); ++i)
    sizes.learnFrom(graph.body().arguments()[i]);
  const size_t firstNext = ownPortCount(graph.outputs);
  States states(graph);
  Builder start(*graph.body().front());
  std::vector<States::State> ports;
  for (const Kept& state : kept) {
    CF_ASSIGN(const Type type, sizes.stateType(state.owner, state.before->type()));
    const Shape& next = state.after->shape();
    for (int axis = 0; axis < std::max(next.rank(), type.shape.rank()) && next.hasRank(); ++axis)
      if (next.rank() != type.shape.rank() ||
          (next[axis].isConstant() && type.shape[axis].isConstant() &&
           next[axis] != type.shape[axis]))
        return refuse(Reason::UnsupportedFeature, state.owner,
                      "a call changes the shape of this state from {} to {}", type.shape.str(),
                      next.str());
    start.setLoc(state.owner);
    ports.push_back(states.add(start, type, state.saved ? start.constant(*state.saved) : nullptr));
    state.before->replaceAllUsesWith(ports.back().value);
  }
  // Read only now, because one state may become another's next value.
  for (size_t i = 0; i < ports.size(); ++i)
    states.setNext(ports[i], graph.body().results()[firstNext + i]);
  dropKeptOutputs(graph);
  dropKeptInputs(graph, kept);
  return states.finish();
}

Refusal withoutTime(const Graph& graph) {
  const Node* layer = nullptr;
  walk(graph.body(), [&](const Node& node) {
    if (!layer && isRecurrent(node)) layer = &node;
  });
  if (!layer)
    return refuse(Reason::UnsupportedFeature, {},
                  "nothing can stream: the model has no fused layer, loop, convolution or variable")
        .note("unrolled steps stream only if they fuse");
  if (layer->parent() != &graph.body())
    return refuse(Reason::LooksAhead, layer->loc(),
                  "it runs under a condition, so it may not see every chunk");
  return refuse(Reason::LooksAhead, layer->loc(),
                "its steps cannot be followed back to an axis of an input")
      .note("if that axis has one step, open it with --shape, as in --shape x=T,1,40")
      .note("a model that has its state as inputs and outputs already needs no --stream");
}

}  // namespace
}  // namespace stream

bool streamsAlong(const Graph& graph, const Dim& length) {
  using namespace stream;
  const std::vector<TimeAxis> timeAxes = findTimeAxes(graph);
  return !timeAxes.empty() && std::ranges::all_of(timeAxes, [&](const TimeAxis& time) {
    return time.input->shape()[time.axis] == length;
  }) && planWithKeptStates(graph, timeAxes, keptStatesOf(graph));
}

Result<std::vector<Diagnostic>> makeStreaming(Graph& graph) {
  using namespace stream;
  // A model with variables of its own may have to keep its shapes, and so must stay as it is.
  if (std::ranges::all_of(keptStatesOf(graph), layerContinuedBy)) respellForChunks(graph);
  const std::vector<Kept> kept = keptStatesOf(graph);
  const std::vector<TimeAxis> timeAxes = findTimeAxes(graph);
  const Result<Plan> plan =
      timeAxes.empty() ? withoutTime(graph) : planWithKeptStates(graph, timeAxes, kept);
  // Only a model that keeps more than its layers' states has its own way of streaming.
  const bool keepsOnlyLayers = std::ranges::all_of(kept, layerContinuedBy);
  if (!plan && (kept.empty() || (keepsOnlyLayers && !timeAxes.empty()))) return plan.error();
  CF_TRY(plan ? takeChunks(graph, timeAxes, *plan, kept) : exposeKeptStates(graph, kept));
  inferGraph(graph);
  std::vector<Diagnostic> warnings;
  if (!plan && !timeAxes.empty())
    warnings.push_back(Refusal(plan.error())
                           .note("each call of the result equals one call of the source, so cut "
                                 "the stream into the same chunks"));
  return warnings;
}

}  // namespace cellfuse
