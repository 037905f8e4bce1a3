#include "stream/stream.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ir/kept_state.h"
#include "ir/size_names.h"
#include "ir/stream_mark.h"
#include "ir/walk.h"
#include "ops/infer/equal_sizes.h"
#include "ops/infer/infer.h"
#include "ops/views.h"
#include "stream/kept.h"
#include "stream/planner.h"
#include "stream/respell.h"
#include "stream/schedule.h"
#include "stream/time_axes.h"

namespace cellfuse {
namespace {

using namespace stream;

/// A plan, with the length of each call on each of its axes of time, where that is fixed.
struct Streaming {
  Plan plan;
  std::vector<std::optional<int64_t>> callLengths;
  Schedule schedule;
  /// As in StreamLayout.
  std::optional<int64_t> declaredSteps;
};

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

std::string optionFor(const Graph& graph, const TimeAxis& time) {
  return fmt::format("--time-axis {}={}", graph.inputs[time.input->index()].name, time.axis);
}

// Gives the sizes of --shape to the axes that have turned out not to be time.
void fixOtherSizes(Graph& graph, const StreamRequest& request,
                   const std::vector<TimeAxis>& timeAxes) {
  for (const auto& [where, size] : request.sizes) {
    Value* input = graph.body().arguments()[where.first];
    Dims dims = input->shape().dims();
    Dim& own = dims.at(where.second);
    if (unpinned(own).isConstant() ||
        std::ranges::count(timeAxes, TimeAxis{input, where.second}) > 0)
      continue;
    own = size;
    input->setType({input->dtype(), dims});
    graph.inputs[where.first].declared = input->type();
  }
  inferGraph(graph);
}

// An axis that might have been time was read at the source's own size.
Status checkOtherSizes(const Graph& graph, const StreamRequest& request,
                       const std::vector<TimeAxis>& timeAxes) {
  for (const auto& [where, size] : request.sizes) {
    const TimeAxis given{graph.body().arguments()[where.first], where.second};
    if (std::ranges::count(timeAxes, given) > 0 ||
        unpinned(given.input->shape()[given.axis]).is(size))
      continue;
    const auto own = std::ranges::find(timeAxes, given.input, &TimeAxis::input);
    Refusal refusal = refuse(Reason::AmbiguousInterface, graph.inputs[where.first].name,
                             "--shape changes its axis {}, which is not time", given.axis);
    if (own != timeAxes.end())
      refusal.advise(fmt::format("confirm with {}", optionFor(graph, *own)));
    return refusal;
  }
  return ok();
}

Result<std::vector<std::optional<int64_t>>> callLengthsOf(const Graph& graph, const Plan& plan,
                                                          const StreamRequest& request) {
  const auto givenFor = [&](const TimeAxis& time) -> std::optional<int64_t> {
    const auto found = request.sizes.find({time.input->index(), time.axis});
    return found == request.sizes.end() ? std::nullopt : std::optional(found->second);
  };
  std::optional<int64_t> any;
  for (const TimeAxis& time : plan.timeAxes) any = any ? any : givenFor(time);
  std::vector<std::optional<int64_t>> lengths;
  for (const TimeAxis& time : plan.timeAxes) {
    const Dim own = time.input->shape()[time.axis];
    std::optional<int64_t>& length = lengths.emplace_back(givenFor(time) ? givenFor(time) : any);
    if (!length && request.needsFixedCalls && own.isConstant()) length = own.value();
    if (length && (*length < 1 || *length % plan.chunk != 0))
      return refuse(Reason::UnsupportedFeature, graph.inputs[time.input->index()].name,
                    "a call of {} steps is no whole number of chunks, which have {}", *length,
                    plan.chunk)
          .advise(fmt::format("give axis {} a multiple of {} with --shape", time.axis, plan.chunk));
  }
  return lengths;
}

Result<Streaming> streamingAlong(Graph& graph, const StreamRequest& request,
                                 const std::vector<TimeAxis>& timeAxes, bool roundsUp = false) {
  CF_ASSIGN(Plan plan, planStream(graph, timeAxes, roundsUp));
  for (const KeptState& state : keptStatesOf(graph))
    if (std::ranges::count(plan.recurrences, layerContinuedBy(state)) == 0)
      return refuse(Reason::LooksAhead, state.keeper.name,
                    "it changes with each call, not each step");
  CF_ASSIGN(auto lengths, callLengthsOf(graph, plan, request));
  std::optional<int64_t> declaredSteps;
  if (request.opensCalls && !lengths.empty() && lengths.front() > plan.chunk &&
      std::ranges::count(lengths, lengths.front()) == std::ssize(lengths)) {
    declaredSteps = lengths.front();
    std::ranges::fill(lengths, std::nullopt);
  }
  Ints fewestChunks;
  for (const std::optional<int64_t>& length : lengths)
    fewestChunks.push_back(length.value_or(plan.chunk) / plan.chunk);
  CF_ASSIGN(Schedule schedule, scheduleOf(plan, fewestChunks));
  if (schedule.needsRemainder) return streamingAlong(graph, request, timeAxes, true);
  return Streaming{std::move(plan), lengths, std::move(schedule), declaredSteps};
}

// A short call may need a state that a longer one does not, and that cannot be kept.
Result<Streaming> openOrFixedAlong(Graph& graph, StreamRequest request,
                                   const std::vector<TimeAxis>& timeAxes) {
  Result<Streaming> streaming = streamingAlong(graph, request, timeAxes);
  if (streaming || !std::exchange(request.opensCalls, false)) return streaming;
  return streamingAlong(graph, request, timeAxes);
}

struct Pace {
  int64_t chunk;
  /// The longest of any output.
  int64_t delay;
};

// Refuses unless the model streams so. It leaves the graph as it is.
Result<Pace> paceAlong(Graph& graph, const StreamRequest& request,
                       const std::vector<TimeAxis>& timeAxes) {
  std::vector<Type> types;
  for (const Value* input : graph.body().arguments()) types.push_back(input->type());
  const std::vector<Port> ports = graph.inputs;
  fixOtherSizes(graph, request, timeAxes);
  // Whether the calls fit the chunks says nothing about where time is.
  const Result<Streaming> streaming = streamingAlong(graph, {}, timeAxes);
  for (Value* input : graph.body().arguments()) input->setType(types[input->index()]);
  graph.inputs = ports;
  inferGraph(graph);
  if (!streaming) return streaming.error();
  int64_t delay = 0;
  for (const Read& output : streaming->plan.outputs) delay = std::max(delay, -output.extent.to);
  return Pace{streaming->plan.chunk, delay};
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

Refusal ambiguous(const Graph& graph, const TimeAxis& one, const TimeAxis& other) {
  return refuse(Reason::AmbiguousInterface, graph.inputs[one.input->index()].name,
                "time may be its axis {} or its axis {}", one.axis, other.axis)
      .advise(fmt::format("choose with {} or {}", optionFor(graph, one), optionFor(graph, other)));
}

Result<std::vector<TimeAxis>> chooseTimeAxes(Graph& graph, const StreamRequest& request) {
  const std::vector<Reading> readings = readingsOf(graph, request);
  bool hasRecurrence = false;
  walk(graph.body(), [&](const Node& node) { hasRecurrence |= isRecurrent(node); });
  std::optional<Refusal> obstacle;
  std::vector<const Reading*> working;
  std::vector<const Reading*> causal;
  bool isCausalByDesign = false;
  for (const Reading& reading : readings) {
    const Result<Pace> pace =
        readings.size() > 1 ? paceAlong(graph, request, reading.axes) : Result<Pace>(Pace{1, 0});
    if (!pace && !obstacle) obstacle = pace.error();
    if (pace) working.push_back(&reading);
    if (!pace || pace->delay > 0) continue;
    causal.push_back(&reading);
    // A stride hides a look-ahead within the chunk.
    isCausalByDesign = pace->chunk == 1 || reading.evidence >= Evidence::OneSidedPadding;
  }
  // Convolutions alone stream along any axis, but nobody makes them causal along frequency.
  if (!hasRecurrence && causal.size() == 1 && isCausalByDesign) working = causal;
  if (working.empty()) return obstacle.value_or(withoutTime(graph));
  const Reading& chosen = *working.front();
  if (working.size() > 1) return ambiguous(graph, chosen.axes[0], working[1]->axes[0]);
  // That the recurrent layers cannot stream does not make another axis time.
  if (hasRecurrence && !chosen.isOpen && chosen.evidence < Evidence::OneSidedPadding)
    return obstacle.value_or(withoutTime(graph))
        .advise(fmt::format("if time is another axis, give {}", optionFor(graph, chosen.axes[0])));
  if (const std::optional<TimeAxis> rival = silentRivalOf(graph, request, chosen))
    return ambiguous(graph, chosen.axes[0], *rival);
  for (const Reading& rival : recurrentRivalsOf(graph, request, chosen))
    if (paceAlong(graph, request, rival.axes))
      return ambiguous(graph, chosen.axes[0], rival.axes[0]);
  return chosen.axes;
}

// A fixed length that no call has becomes a symbol, one for each length.
void giveLengthsOfCalls(Graph& graph, const Streaming& streaming) {
  std::set<std::string> taken;
  for (const Value* input : graph.body().arguments())
    for (const Dim& size : input->shape().dims())
      for (std::string& symbol : size.symbols()) taken.insert(std::move(symbol));
  std::map<int64_t, std::string> names;
  auto length = streaming.callLengths.begin();
  for (const auto& [input, axis] : streaming.plan.timeAxes) {
    Dims dims = input->shape().dims();
    if (const std::optional<int64_t> fixed = *length++) {
      dims[axis] = *fixed;
    } else if (dims[axis].isConstant()) {
      std::string& name = names[dims[axis].value()];
      for (int count = 0; name.empty(); ++count) {
        const std::string candidate = count == 0 ? "steps" : fmt::format("steps_{}", count);
        if (taken.insert(candidate).second) name = candidate;
      }
      dims[axis] = Dim::symbol(name);
    }
    input->setType({input->dtype(), dims});
    input->setContents(std::nullopt);
    graph.inputs[input->index()].declared = input->type();
  }
}

StreamLayout layoutOf(const Streaming& streaming) {
  const Plan& plan = streaming.plan;
  StreamLayout layout{.chunk = plan.chunk,
                      .unusedSteps = plan.unusedSteps,
                      .declaredSteps = streaming.declaredSteps};
  for (const auto& [input, axis] : plan.timeAxes) layout.inputs[input->index()] = axis;
  for (const auto& [signal, extent] : plan.outputs)
    layout.outputs.push_back(
        signal->is(Signal::Kind::Steps)
            ? StreamLayout::Output{signal->place, signal->timing.rate, -extent.to}
            : StreamLayout::Output{.delay = signal->definedAt - 1});
  return layout;
}

// Whoever joins the calls of an output [B*T,F] as they come gets the rows mixed up.
void warnOfMergedOutputs(const Graph& graph, const Plan& plan, std::vector<Diagnostic>& warnings) {
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Signal& signal = *plan.outputs[i].signal;
    const Place& place = signal.place;
    if (!signal.is(Signal::Kind::Steps) || unpinned(place.outer * place.inner).is(1)) continue;
    warnings.push_back(
        warning(Reason::AmbiguousInterface, graph.outputs[i].name,
                "its axis {} holds the steps of several rows, such as a batch", place.axis)
            .note("part the rows of each call before you join the calls and drop the delay"));
  }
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

bool uniteLengths(Graph& graph, const StreamRequest& request) {
  if (!std::ranges::all_of(keptStatesOf(graph), layerContinuedBy)) return false;
  const std::vector<Reading> readings = readingsOf(graph, request);
  if (readings.empty()) return false;
  const std::vector<TimeAxis>& timeAxes = readings.front().axes;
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

bool canStream(Graph& graph, const StreamRequest& request, const Dim& length) {
  const Result<std::vector<TimeAxis>> timeAxes = chooseTimeAxes(graph, request);
  return timeAxes &&
         std::ranges::all_of(*timeAxes,
                             [&](const TimeAxis& time) {
                               return !length.isKnown() || time.input->shape()[time.axis] == length;
                             }) &&
         paceAlong(graph, request, *timeAxes);
}

bool respellForChunks(Graph& graph, const StreamRequest& request) {
  // A model with variables of its own may have to keep its shapes, and so must stay as it is.
  if (!std::ranges::all_of(keptStatesOf(graph), layerContinuedBy)) return false;
  const bool droppedGuards = dropGuardsOfLoops(graph);
  const bool respelled = applyRules(graph, respellingRules());
  return keepSegmentsInRows(graph, request) || respelled || droppedGuards;
}

Result<StreamLayout> makeStreaming(Graph& graph, const StreamRequest& request,
                                   std::vector<Diagnostic>& warnings) {
  const Result<std::vector<TimeAxis>> timeAxes = chooseTimeAxes(graph, request);
  if (timeAxes) {
    fixOtherSizes(graph, request, *timeAxes);
    CF_TRY(checkOtherSizes(graph, request, *timeAxes));
  }
  const Result<Streaming> streaming =
      timeAxes ? openOrFixedAlong(graph, request, *timeAxes) : timeAxes.error();
  if (streaming) {
    warnOfMergedOutputs(graph, streaming->plan, warnings);
    markAsStream(graph);
    giveLengthsOfCalls(graph, *streaming);
    writeStream(graph, streaming->plan, streaming->schedule, request);
    return layoutOf(*streaming);
  }

  // Only a model that keeps more than its layers' states has its own way of streaming.
  const std::vector<KeptState> kept = keptStatesOf(graph);
  const bool hasTime = !readingsOf(graph, request).empty();
  if (kept.empty() || (hasTime && std::ranges::all_of(kept, layerContinuedBy)))
    return streaming.error();
  fixOtherSizes(graph, request, {});
  CF_TRY(startFromZeros(graph));
  if (hasTime)
    warnings.push_back(Warning(streaming.error())
                           .note("each call of the result equals one call of the source, so cut "
                                 "the stream into the same chunks"));
  return StreamLayout();
}

}  // namespace cellfuse
