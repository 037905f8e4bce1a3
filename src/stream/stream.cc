#include "stream/stream.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/stream_mark.h"
#include "ir/walk.h"
#include "ops/infer/equal_sizes.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "ops/views.h"
#include "stream/kept.h"
#include "stream/planner.h"

namespace cellfuse {
namespace {

using namespace stream;

// The cell or Scan whose own state this is, handed from the end of one call to the start of the
// next; else null. Only then do many calls equal one long one.
const Node* layerContinuedBy(const KeptState& state) {
  const Node* turn = state.after->producer(Op::Transpose);
  const Value* last = beforeReshapes(turn ? turn->operand(0) : state.after);
  const Node* layer = last->producer();
  if (!layer || !(isCell(layer->op()) || layer->is(Op::Scan))) return nullptr;
  const int64_t scanStates = stateCountOf(*layer);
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
    return use.user->is(Op::Shape) || (use.user->is(Op::Hold) && use.operand == Cell::kH0) ||
           (use.user == layer && std::ranges::count(layer->operands(), entry) == 1);
  };
  const bool isAlone = entry == state.before || state.before->uses().size() == 1;
  return isAlone && std::ranges::all_of(entry->uses(), isOwn) ? layer : nullptr;
}

Result<Plan> planWithKeptStates(const Graph& graph, const std::vector<TimeAxis>& timeAxes,
                                const std::vector<KeptState>& kept) {
  CF_ASSIGN(Plan plan, Planner().run(graph, timeAxes));
  for (const KeptState& state : kept) {
    if (std::ranges::count(plan.recurrences, layerContinuedBy(state)) == 0)
      return refuse(Reason::LooksAhead, state.keeper.name,
                    "it changes with each call, not each step");
    CF_TRY(plan.sizes.stateType(state.keeper.name, state.before->type()));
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
                  const std::vector<KeptState>& kept) {
  markAsStream(graph);
  openTimeAxes(graph, timeAxes);
  Builder start(*graph.body().front());
  const std::vector<Node*> nodes = graph.body().nodes();
  for (const KeptState& state : kept) {
    CF_ASSIGN(const Type type, plan.sizes.stateType(state.keeper.name, state.before->type()));
    state.before->replaceAllUsesWith(
        state.saved ? start.constant(*state.saved)
                    : start.fill(plan.sizes.vectorOf(start, type.shape.dims()), type.dtype, 0));
  }
  dropKeptPorts(graph, kept);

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
  states.finish();
  inferGraph(graph);
  return ok();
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
      .advise("if that axis has one step, open it with --shape, as in --shape x=T,1,40")
      .advise("a model that has its state as inputs and outputs already needs no --stream");
}

// Whether one operator reads both sizes, in its inputs' shapes or in their elements.
bool meetInAnOperator(const Graph& graph, const Dim& a, const Dim& b) {
  const auto reads = [](const Node& node, const Dim& wanted) {
    const auto mentions = [&](const Dim& size) {
      return std::ranges::count(size.symbols(), *wanted.symbolName()) > 0;
    };
    return std::ranges::any_of(inputsOf(node), [&](const Value* input) {
      return std::ranges::any_of(input->shape().dims(), mentions) ||
             (input->contents() && std::ranges::any_of(*input->contents(), mentions));
    });
  };
  return std::ranges::any_of(graph.body().nodes(),
                             [&](const Node* node) { return reads(*node, a) && reads(*node, b); });
}

}  // namespace

bool uniteLengths(Graph& graph) {
  if (!std::ranges::all_of(keptStatesOf(graph), layerContinuedBy)) return false;
  const std::vector<TimeAxis> timeAxes = findTimeAxes(graph);
  for (const TimeAxis& first : timeAxes) {
    for (const TimeAxis& other : timeAxes) {
      const Dim kept = first.input->shape()[first.axis];
      const Dim old = other.input->shape()[other.axis];
      if (kept.symbolName() && old.symbolName() && kept.str() < old.str() &&
          areNamesakes(kept, old) && meetInAnOperator(graph, kept, old))
        return replaceSizeInInputs(graph, old, kept);
    }
  }
  return false;
}

bool canStream(const Graph& graph, const Dim& length) {
  const std::vector<TimeAxis> timeAxes = findTimeAxes(graph);
  return !timeAxes.empty() && std::ranges::all_of(timeAxes, [&](const TimeAxis& time) {
    return !length.isKnown() || time.input->shape()[time.axis] == length;
  }) && planWithKeptStates(graph, timeAxes, keptStatesOf(graph));
}

bool respellForChunks(Graph& graph) {
  // A model with variables of its own may have to keep its shapes, and so must stay as it is.
  return std::ranges::all_of(keptStatesOf(graph), layerContinuedBy) &&
         applyRules(graph, respellingRules());
}

Result<StreamLayout> makeStreaming(Graph& graph, std::vector<Diagnostic>& warnings) {
  const std::vector<KeptState> kept = keptStatesOf(graph);
  const std::vector<TimeAxis> timeAxes = findTimeAxes(graph);
  const Result<Plan> plan =
      timeAxes.empty() ? withoutTime(graph) : planWithKeptStates(graph, timeAxes, kept);
  // Only a model that keeps more than its layers' states has its own way of streaming.
  const bool keepsOnlyLayers = std::ranges::all_of(kept, layerContinuedBy);
  if (!plan && (kept.empty() || (keepsOnlyLayers && !timeAxes.empty()))) return plan.error();
  CF_TRY(plan ? takeChunks(graph, timeAxes, *plan, kept) : startFromZeros(graph));

  if (!plan && !timeAxes.empty())
    warnings.push_back(Warning(plan.error())
                           .note("each call of the result equals one call of the source, so cut "
                                 "the stream into the same chunks"));
  if (!plan) return StreamLayout();
  StreamLayout layout{.outputs = plan->outputs};
  for (const auto& [input, axis] : timeAxes) layout.inputs[input->index()] = axis;
  return layout;
}

}  // namespace cellfuse
