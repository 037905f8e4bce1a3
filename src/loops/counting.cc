#include <algorithm>

#include "ir/dim_rounding.h"
#include "ir/walk.h"
#include "loops/rules.h"
#include "loops/step_guard.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "rewrite/loop_rebuilder.h"
#include "rewrite/term.h"
#include "support/descent.h"

namespace cellfuse::loops {
namespace {

// A state that grows by a constant is its first value plus that constant times the step number.
Result<Patch> deriveCounters(Node& root) {
  const auto strideOf = [](const Carried& state) {
    return scalarContents(state.next) - scalarContents(state.argument);
  };
  std::vector<Carried> counters = statesOf(root);
  std::erase_if(counters, [&](const Carried& state) {
    const DType dtype = state.argument->dtype();
    return !state.argument->isUsed() || !strideOf(state).isConstant() ||
           (dtype != DType::I32 && dtype != DType::I64);
  });
  if (counters.empty()) return noMatch();
  Patch patch(root);
  LoopRebuilder loop(patch, root);
  Value* step = root.is(Op::Loop)
                    ? loop.iteration()
                    : loop.addInput(patch.iota(patch.sizeOf(root.operands().back(), 0)));
  for (const Carried& counter : counters) {
    const DType dtype = counter.argument->dtype();
    Value* stride = patch.cast(patch.intScalar(strideOf(counter).value()), dtype);
    Value* progress = loop.body.add(Op::Mul, {loop.body.cast(step, dtype), stride});
    loop.bind(counter.argument, loop.body.add(Op::Add, {counter.initial, progress}));
  }
  loop.finishAndReplace(patch);
  return patch;
}

// The inequalities that must all hold for `condition` to be true.
bool collectInequalities(Value* condition, std::vector<Inequality>& all) {
  const Descent descent;
  if (descent.isTooFar()) return false;
  condition = beforeReshapes(condition);
  if (constantInt(condition) == 1) return true;
  if (const Node* both = condition->producer(Op::And))
    return collectInequalities(both->operand(0), all) && collectInequalities(both->operand(1), all);
  const std::optional<Inequality> inequality = inequalityOf(condition);
  if (inequality) all.push_back(*inequality);
  return inequality.has_value();
}

// Positive while the inequality holds.
Dim roomOf(const Inequality& test) {
  return scalarContents(test.high) + test.slack - scalarContents(test.low);
}

// A test whose room is `before` ahead of the first step, and shrinks by `stride` with each.
struct Countdown {
  Inequality test;
  Dim before;
  int64_t stride;
};

std::optional<Countdown> countdownOf(const Inequality& test, const LoopView& loop) {
  const std::optional<Ramp> room = rampOf(roomOf(test), scalarContents(loop.iteration), loop.body);
  const Dim before = room ? room->first - room->slope : Dim();
  if (!room || room->slope >= 0 || !before.isKnown()) return std::nullopt;
  return Countdown{test, before, -room->slope};
}

// Whether the first condition is what the loop's own would be before step 0, as in `while`.
bool startsLikeWhile(const LoopView& loop, const std::vector<Countdown>& countdowns) {
  std::vector<Inequality> first;
  if (loop.initialCondition && !collectInequalities(loop.initialCondition, first)) return false;
  const auto isTestedFirst = [&](const Countdown& countdown) {
    return provenAtMost(1, countdown.before) ||
           std::ranges::any_of(first, [&](const Inequality& test) {
             return roomOf(test).sameAs(countdown.before);
           });
  };
  const auto isImplied = [&](const Inequality& test) {
    return std::ranges::any_of(countdowns, [&](const Countdown& countdown) {
      return provenAtMost(countdown.before, roomOf(test));
    });
  };
  return std::ranges::all_of(countdowns, isTestedFirst) && std::ranges::all_of(first, isImplied);
}

// Loop(i < n) { ...; yield i + 1 < n }  =>  a Loop of n steps with no condition.
Result<Patch> findTripCount(Node& root) {
  const LoopView view(root);
  std::vector<Inequality> tests;
  if (isCounted(root) || !view.nextCondition->shape().elementCount().is(1)) return noMatch();
  if (view.nextCondition != view.conditionArgument &&
      !collectInequalities(view.nextCondition, tests))
    return noMatch();
  Values states{view.conditionArgument};
  for (const Carried& state : view.states) states.push_back(state.argument);
  if (Dependence(view.body, states)(view.nextCondition) && !tests.empty()) return noMatch();
  std::vector<Countdown> countdowns;
  for (const Inequality& test : tests) {
    const std::optional<Countdown> countdown = countdownOf(test, view);
    if (!countdown) return noMatch();
    countdowns.push_back(*countdown);
  }
  if (countdowns.empty() && !view.tripCount) return noMatch();

  Patch patch(root);
  LazyCopier firstStep(view.body, patch);
  firstStep.bind(view.iteration, patch.intScalar(0));
  const auto number = [&](Value* value) {
    return Term(patch, patch.reshape(patch.cast(value, DType::I64), {}));
  };
  // A limit that is fed may be the largest integer, and the count must not overflow.
  const auto bounded = [&](Value* value) {
    constexpr double kEndless = 0x1p61;
    const bool isSmall = value->dtype() != DType::I64 ||
                         (!constantInt(value) && isMadeOfSizes(scalarContents(value)));
    return isSmall ? number(value) : number(value).clip(-kEndless, kEndless);
  };
  const bool isWhile = startsLikeWhile(view, countdowns);
  // Exporters write the largest integer for "no limit".
  const bool isLimited =
      view.tripCount && (countdowns.empty() || constantInt(view.tripCount) != INT64_MAX);
  Value* count = nullptr;
  if (isLimited) count = number(view.tripCount);
  for (const auto& [test, before, stride] : countdowns) {
    const Term high = bounded(firstStep.copy(test.high));
    Term room = high - bounded(firstStep.copy(test.low));
    room = atLeast(room + patch.intScalar(test.slack + stride), isWhile ? 0 : 1);
    Value* steps = (room + patch.intScalar(stride - 1)) / patch.intScalar(stride);
    count = count ? patch.add(Op::Min, {count, steps}) : steps;
  }
  if (!isWhile && view.initialCondition)
    count = patch.add(Op::Mul, {count, number(view.initialCondition)});

  LoopRebuilder loop(patch, root);
  loop.setTripCount(count);
  loop.finishAndReplace(patch);
  return patch;
}

// x[t : t + 1] is x[t] with its axis kept, if the loop's t stays in range.
Result<Patch> gatherCurrentStep(Node& root) {
  const Node* owner = root.parent()->owner();
  if (!owner || !owner->is(Op::Loop) || !isCounted(*owner)) return noMatch();
  const LoopView loop(*owner);
  const op::Slice slice(root);
  const std::optional<int> axis = slice.loneAxis();
  const Dim start = scalarContents(slice.starts());
  if (!axis || !(scalarContents(slice.ends()) - start).is(1)) return noMatch();
  const Dim step = scalarContents(loop.iteration);
  const Dim lastStep = scalarContents(loop.tripCount) - 1;
  const bool ascends = isInvariant(start - step, loop.body);
  const Dim lowest = ascends ? start - step : start + step - lastStep;
  if (!isInvariant(lowest, loop.body) || !provenAtMost(0, lowest) ||
      !provenAtMost(lowest + lastStep + 1, root.operand(0)->shape()[*axis]))
    return noMatch();
  Patch patch(root);
  Value* entry = patch.add(Op::Gather, {root.operand(0), patch.squeeze(root.operand(1), {0})},
                           {{"axis", *axis}});
  patch.replace(root.result(), patch.unsqueeze(entry, {*axis}));
  return patch;
}

// Its result's sizes are 0 only if its operand is empty, or too short to count as an input.
bool keepsSteps(Op op) {
  using enum Op;
  return op == AveragePool || op == Conv || op == ConvTranspose || op == LpPool || op == MaxPool ||
         op == Reshape || op == Resize || op == STFT;
}

// Whether a symbol is the size of an input, or of what a front end makes of one.
bool countsSteps(const Dim& symbol, const Graph& graph) {
  const auto has = [&](const Value* value) {
    const bool isLength =
        value->type().kind == Type::Kind::Sequence && value->contents() == Dims{symbol};
    return isLength || std::ranges::count(value->shape().dims(), symbol) > 0;
  };
  if (std::ranges::any_of(graph.body().arguments(), has)) return true;
  std::optional<bool> isFromFrontEnd;
  walk(graph.body(), [&](const Node& node) {
    if (!isFromFrontEnd && std::ranges::any_of(node.results(), has))
      isFromFrontEnd = keepsSteps(node.op()) && !enclosingLoop(node);
  });
  return isFromFrontEnd.value_or(false);
}

// On an empty input the result may fail (empty.h). A size that the data decides is another matter.
bool runsAtLeastOnce(const Node& loop) {
  const Dim count = scalarContents(loop.operand(0));
  if (provenAtMost(1, count)) return true;
  return count.lowerBound(1).value_or(0) >= 1 &&
         std::ranges::all_of(count.symbols(), [&](const std::string& name) {
           return countsSteps(Dim::symbol(name), loop.graph());
         });
}

Values scanOf(Builder& b, const Node& source, const Values& wanted) {
  const LoopView view(source);
  LoopRebuilder scan(b, source, Op::Scan);
  scan.bind(view.iteration, scan.addInput(b.iota(b.reshape(view.tripCount, {}))));
  for (const Value* result : wanted) scan.askFor(result);
  return scan.finish();
}

Value* afterNoSteps(Builder& b, const Node& loop, const Value* result) {
  if (result->index() + 2 < loop.operandCount()) return loop.operand(result->index() + 2);
  Ints dims;
  for (const Dim& size : result->shape().dims())
    dims.push_back(size.isConstant() ? size.value() : 0);
  dims.front() = 0;
  return b.constant(Tensor::zeros(result->dtype(), dims));
}

Result<Patch> scanInsteadOfLoop(Node& root) {
  if (!isCounted(root)) return noMatch();
  Values wanted = root.results();
  std::erase_if(wanted, [](const Value* result) { return !result->isUsed(); });
  Patch patch(root);
  Values results;
  if (runsAtLeastOnce(root)) {
    results = scanOf(patch, root, wanted);
  } else {
    // Worth a branch of its own only if there may be a cell to fuse.
    const auto mayBeCell = [](const Node* node) {
      return isProduct(node->op()) || isCell(node->op());
    };
    const auto isTyped = [](const Stacked& output) {
      return output.sequence->rank() > 0 && isNumeric(output.sequence->dtype());
    };
    const LoopView view(root);
    if (!std::ranges::any_of(view.body.nodes(), mayBeCell) ||
        !std::ranges::all_of(view.outputs, isTyped))
      return noMatch();
    std::unique_ptr<Region> some = patch.newRegion();
    std::unique_ptr<Region> none = patch.newRegion();
    Builder inSome(*some, root.loc());
    some->setResults(scanOf(inSome, root, wanted));
    Values untouched;
    for (const Value* result : wanted) untouched.push_back(afterNoSteps(patch, root, result));
    none->setResults(untouched);
    Value* runs = patch.add(Op::Greater, {view.tripCount, patch.intScalar(0)});
    results = patch.addIf(runs, std::move(some), std::move(none))->results();
  }
  for (size_t i = 0; i < wanted.size(); ++i) patch.replace(wanted[i], results[i]);
  return patch;
}

constexpr Rule kCountingRules[] = {
    {"derive-counters", on<Op::Loop, Op::Scan>, deriveCounters},
    {"find-trip-count", on<Op::Loop>, findTripCount},
    {"derive-finished-flags", on<Op::Loop>, deriveFinishedFlags},
    {"gather-current-step", on<Op::Slice>, gatherCurrentStep},
};

constexpr Rule kScanRules[] = {{"scan-instead-of-loop", on<Op::Loop>, scanInsteadOfLoop}};

}  // namespace

bool isCounted(const Node& loop) {
  const LoopView view(loop);
  return view.tripCount && (!view.initialCondition || constantInt(view.initialCondition) == 1) &&
         (view.nextCondition == view.conditionArgument || constantInt(view.nextCondition) == 1);
}

bool isInvariant(const Dim& number, const Region& body) {
  return number.isKnown() && !mentionsValuesOf(number, body);
}

std::optional<Ramp> rampOf(const Dim& number, const Dim& step, const Region& body) {
  const Dim slope = slopeOf(number, step.symbolName().value_or(""));
  const Dim first = number - slope * step;
  if (!slope.isConstant() || !isInvariant(first, body)) return std::nullopt;
  return Ramp{first, slope.value()};
}

std::span<const Rule> countingRules() { return kCountingRules; }
std::span<const Rule> scanRules() { return kScanRules; }

}  // namespace cellfuse::loops
