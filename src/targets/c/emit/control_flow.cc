// Scan, Loop and If, as C's loops and branches.

#include <algorithm>
#include <ranges>

#include "ir/control_flow.h"
#include "ir/indexing.h"
#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "support/limits.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// The size of one axis of a state from step to step, as far as its loop's types suggest it.
struct Course {
  Dim start;
  /// What only the first step adds, as a broadcast does.
  Dim jump = 0;
  /// What each step adds.
  Dim growth = 0;
  /// What each step then cuts it to, as a sliding cache does. Unknown if nothing.
  Dim cap;

  bool isSteady() const { return jump.is(0) && growth.is(0); }
  Dim after(const Dim& steps) const {
    if (isSteady()) return start;
    const Dim hasMoved = minOf(steps, 1);
    if (!cap.isKnown()) return start + jump * hasMoved + growth * steps;
    return minOf(start + growth * steps, maxOf(cap, start * (1 - hasMoved)));
  }
  Dim largestIn(const Dim& steps) const {
    return isSteady() ? start : maxOf(start, cap.isKnown() ? cap : after(maxOf(steps, 1)));
  }
};

// Sizes that differ in form, but are taken to be equal until a run finds otherwise.
bool areLikelyEqual(Emitter& e, const Dim& before, const Dim& after) {
  const auto isOfBatches = [&](const Dim& size) {
    return !broadcastSymbolsOf(size).empty() && !e.sizes().dynamicOriginOf(size);
  };
  return before.sameAs(after) ||
         (isOfBatches(before) && (isOfBatches(after) || after.isConstant())) ||
         e.sizes().agreeAsARule(e.sizes().expected(before), e.sizes().expected(after));
}

// The body's arguments are bound to the initial states.
Course courseOf(Emitter& e, const Region& body, const Carried& state, int axis, const Dim& start) {
  if (state.next->rank() != state.argument->rank() ||
      typeWithoutOwnSymbols(state.argument).shape[axis].isKnown())
    return {start};
  const Dim own = state.argument->shape()[axis];
  const Dim next = state.next->shape()[axis];
  const Dim change = e.translate(next) - start;
  // A cache that keeps no more than a step adds has a fixed size from then on, whatever it had.
  const bool isCut = next.isConstant() && !start.isConstant();
  if (!change.isKnown() || (!isCut && areLikelyEqual(e, start, e.translate(next)))) return {start};
  if (!mentionsValuesOf(next - own, body) && provenAtMost(0, change))
    return {.start = start, .growth = change};
  const auto nextOf = [&](int64_t size) {
    return substituted(next, {{own.str(), size}}, OtherSymbols::Stay);
  };
  const Dim growth = nextOf(0);
  const Dim cap = nextOf(kFarIndex);
  if (growth.isConstant() && growth.value() > 0 && cap.isConstant() && cap != growth &&
      cap == nextOf(kFarIndex - 1))
    return {.start = start, .growth = growth, .cap = cap};
  return {.start = start, .jump = change};
}

// A run checks each step against the course. But there must be hope that it keeps to it.
void requireOnCourse(Emitter& e, const Carried& state, const Array& planned, const Array& next) {
  const Shape inferred = typeWithoutOwnSymbols(state.argument).shape;
  bool isOnCourse = planned.rank() == next.rank();
  for (int axis = 0; axis < next.rank() && isOnCourse; ++axis)
    isOnCourse =
        inferred[axis].isKnown() || areLikelyEqual(e, planned.sizes()[axis], next.sizes()[axis]);
  if (isOnCourse) return;
  Refusal refusal =
      refuse(Reason::UnsupportedFeature, e.loc(),
             "a state of this loop changes its shape from step to step, and a C result plans all "
             "its memory in advance");
  if (!e.sizes().parameters().empty())
    refusal.advise("with a fixed number of steps, from --shape, the loop may be unrolled");
  throw Refused(std::move(refusal).advise("write an .onnx file instead"));
}

// What a Scan and a Loop have in common.
class LoopEmitter {
 public:
  /// `limit` is the most steps that it takes, and may be unknown.
  LoopEmitter(Emitter& e, const Region& body, const std::vector<Carried>& states,
              const std::vector<Stacked>& outputs, const Dim& limit)
      : e_(e), body_(body), carried_(states), outputs_(outputs), limit_(limit), loc_(e.loc()) {
    e.markRecurrent();
    e.block([&] {
      for (const Carried& state : states) e.bind(state.argument, e(state.initial));
      for (const Carried& state : states) {
        const Dims start = e(state.initial).sizes();
        std::vector<Course>& axes = courses_.emplace_back();
        // Without a bound on the steps there is no room for changes.
        for (int axis = 0; axis < std::ssize(start); ++axis)
          axes.push_back(limit.isKnown() ? courseOf(e, body, state, axis, start[axis])
                                         : Course{start[axis]});
      }
    });
    for (size_t i = 0; i < states.size(); ++i) {
      Dims largest;
      for (const Course& axis : courses_[i]) largest.push_back(axis.largestIn(limit));
      rooms_.push_back(e.allocate(states[i].initial->dtype(), largest));
      e.store(stateAfter(i, 0), e(states[i].initial));
    }
  }

  /// Emits the body, and stores what step `index` yields.
  void emitStep(const Dim& index) {
    for (size_t i = 0; i < rooms_.size(); ++i) e_.bind(carried_[i].argument, stateAfter(i, index));
    e_.emit(body_);
    e_.setLoc(loc_);
    for (const Stacked& output : outputs_)
      stacks_.push_back(output.sequence->isUsed() ? stack(e_(output.element), index) : Array());
  }

  void advance(const Dim& index) {
    const Arrays states = statesAfter(index + 1);
    Arrays next;
    for (size_t i = 0; i < states.size(); ++i)
      requireOnCourse(e_, carried_[i], states[i], next.emplace_back(e_(carried_[i].next)));
    assignStates(e_, states, next);
  }

  /// Whether the size of a result depends on the number of steps.
  bool needsCount() const {
    return std::ranges::any_of(outputs_, &Value::isUsed, &Stacked::sequence) ||
           !std::ranges::all_of(courses_ | std::views::join, &Course::isSteady);
  }

  /// The node's results after `count` steps.
  Arrays results(const Dim& count) const {
    Arrays results = statesAfter(count);
    for (const Array& stack : stacks_) {
      // The body has checked its sizes only if it took a step.
      for (const Dim& size : stack.sizes()) e_.requireAtMost(0, size);
      results.push_back(stack.rank() > 0 ? stack.sliced(0, 0, count) : stack);
    }
    return results;
  }

 private:
  Array stateAfter(size_t state, const Dim& steps) const {
    const Array& room = rooms_[state];
    Dims sizes;
    for (const Course& axis : courses_[state]) sizes.push_back(axis.after(steps));
    return Array::inBuffer(room.result().buffer, room.dtype(), sizes);
  }

  Arrays statesAfter(const Dim& steps) const {
    Arrays states;
    for (size_t i = 0; i < rooms_.size(); ++i) states.push_back(stateAfter(i, steps));
    return states;
  }

  // All elements must have the sizes of the first.
  Array stack(Array element, const Dim& index) {
    if (!limit_.isKnown()) e_.refuseForSizes();
    const auto isOfStep = [&](const Dim& size) { return e_.sizes().isNewerThan(size, index); };
    const auto atFirstStep = [&](const Dim& size) {
      return substituted(size, {{index.str(), 0}}, OtherSymbols::Stay);
    };
    for (int axis = 0; axis < element.rank(); ++axis) {
      if (!isOfStep(element.sizes()[axis])) continue;
      Dim first = atFirstStep(element.sizes()[axis]);
      if (isOfStep(first)) first = atFirstStep(e_.sizes().expected(element.sizes()[axis]));
      if (!first.isKnown() || isOfStep(first)) e_.refuseForSizes();
      element = e_.withSize(element, axis, maxOf(first, 0));
    }
    Dims sizes = element.sizes();
    sizes.insert(sizes.begin(), limit_);
    Array all = e_.allocate(element.dtype(), sizes);
    e_.store(all.picked(0, index), element);
    return all;
  }

  Emitter& e_;
  const Region& body_;
  const std::vector<Carried>& carried_;
  const std::vector<Stacked>& outputs_;
  Dim limit_;
  Location loc_;
  /// For each axis of each state.
  std::vector<std::vector<Course>> courses_;
  /// For each state at its largest.
  Arrays rooms_;
  Arrays stacks_;
};

Arrays scanned(Emitter& e, const Node& node) {
  const ScanView scan(node);
  Arrays sequences;
  for (const Stacked& input : scan.inputs) sequences.push_back(e.trivial(e(input.sequence)));
  Dim count = sequences[0].sizes().at(0);
  for (const Array& sequence : sequences) {
    e.requireEqual(sequence.sizes().at(0), count);
    if (sequence.sizes()[0].isConstant()) count = sequence.sizes()[0];
  }
  LoopEmitter loop(e, scan.body, scan.states, scan.outputs, count);
  const Dim step = e.beginLoop(count);
  e.append(e.block([&] {
    for (size_t i = 0; i < sequences.size(); ++i) {
      const Value* element = scan.inputs[i].element;
      e.bind(element, sequences[i].picked(0, step));
      if (isMadeOfSizes(scalarContents(element))) e.define(scalarContents(element), step);
    }
    loop.emitStep(step);
    loop.advance(step);
  }));
  e.end();
  return loop.results(count);
}

Arrays looped(Emitter& e, const Node& node) {
  const LoopView view(node);
  const auto scalar = [&](const Value* value) { return e.reshape(e(value), {}); };
  const bool stopsAtOnce = constantInt(view.nextCondition) == 0;
  Dim limit = e.limitOf(view.tripCount);
  if (stopsAtOnce) limit = limit.isKnown() ? minOf(limit, 1) : 1;
  const Array trips = view.tripCount ? e.trivial(scalar(view.tripCount)) : Array::number(INT64_MAX);
  const bool isCounted =
      limit.isKnown() && (!view.tripCount || e.numbersOf(view.tripCount)) &&
      (!view.initialCondition || constantInt(view.initialCondition) == 1) &&
      (view.nextCondition == view.conditionArgument || constantInt(view.nextCondition));
  LoopEmitter loop(e, view.body, view.states, view.outputs, limit);
  const Array taken = e.copy(Array::number(0));
  const Array condition =
      e.copy(view.initialCondition ? scalar(view.initialCondition) : scalarOf(DType::Bool, 1));
  const Dim step = limit.isKnown() ? e.beginLoop(limit) : Dim();
  if (!limit.isKnown()) e.add(Step::Kind::Loop, "for (;;)");
  e.append(e.block([&] {
    if (!isCounted) {
      const Array goesOn =
          e.copy(e.apply(Op::And, {condition, e.apply(Op::Less, {taken, trips}, DType::Bool)}));
      e.add(Step::Kind::Control, fmt::format("if (!*{}) break;", e.address(goesOn)), {goesOn});
    }
    e.bind(view.iteration, step.isKnown() ? Array::number(step) : taken);
    e.define(scalarContents(view.iteration), step);
    e.bind(view.conditionArgument, scalarOf(DType::Bool, 1));
    loop.emitStep(step);
    e.store(condition, scalar(view.nextCondition));
    loop.advance(step);
    e.store(taken, e.apply(Op::Add, {taken, Array::number(1)}));
  }));
  e.end();
  return loop.results(isCounted || !loop.needsCount() ? limit : e.readSize(taken, limit));
}

// The size of a result that the two branches may disagree about. A variable is set in each.
Dim sizeOfEither(Emitter& e, const Node& node, const Dim (&own)[2], const Dim& marker,
                 std::vector<Step> (&steps)[2]) {
  const auto isLocal = [&](const Dim& size) { return e.sizes().isNewerThan(size, marker); };
  if (!isLocal(own[0]) && !isLocal(own[1])) {
    if (own[0].sameAs(own[1])) return own[0];
    const Dim chosen = e.chosen(e.numberOf({node.operand(0), 0}), own[0], own[1]);
    if (chosen.isKnown()) return e.checkedSize(maxOf(e.shortened(chosen), 0));
  }
  const Dim size = e.sizes().addVariable(maxOf(own[0], own[1]), node.loc());
  for (const int branch : {0, 1})
    steps[branch].push_back({Step::Kind::Control, node.loc(),
                             fmt::format("{} = {};", e.text(size), e.text(own[branch]))});
  const Dim likely[2] = {e.sizes().expected(own[0]), e.sizes().expected(own[1])};
  if (!isLocal(likely[0]) && !isLocal(likely[1]) && e.sizes().agreeAsARule(likely[0], likely[1]) &&
      e.sizes().parametersOf(likely[0]) == e.sizes().parametersOf(likely[1]))
    e.sizes().expect(size, likely[likely[1].str().size() < likely[0].str().size() ? 1 : 0]);
  return size;
}

Arrays branched(Emitter& e, const Node& node) {
  const Array condition = e.stored(e.reshape(e(node.operand(0)), {}));
  const Dim marker = e.sizes().addCounter(0, node.loc());
  std::vector<Step> steps[2];
  Arrays yielded[2];
  for (const int branch : {0, 1}) {
    steps[branch] = e.block([&] {
      e.emit(node.region(branch));
      for (const Value* result : node.region(branch).results())
        yielded[branch].push_back(e(result));
    });
  }
  Arrays results(node.resultCount());
  for (const Value* result : node.results()) {
    const int i = result->index();
    if (!result->isUsed()) continue;
    if (yielded[0][i].rank() != yielded[1][i].rank()) return {};
    Dims sizes;
    for (int axis = 0; axis < yielded[0][i].rank(); ++axis)
      sizes.push_back(sizeOfEither(
          e, node, {yielded[0][i].sizes()[axis], yielded[1][i].sizes()[axis]}, marker, steps));
    results[i] = e.allocate(result->dtype(), sizes);
  }
  e.add(Step::Kind::Branch, fmt::format("if (*({}))", e.address(condition)), {condition});
  for (const int branch : {0, 1}) {
    e.append(std::move(steps[branch]));
    for (const Value* result : node.results()) {
      if (!result->isUsed()) continue;
      const Array& own = yielded[branch][result->index()];
      e.store(Array::inBuffer(results[result->index()].result().buffer, own.dtype(), own.sizes()),
              own);
    }
    e.add(branch == 0 ? Step::Kind::Else : Step::Kind::End, {});
  }
  return results;
}

}  // namespace

void assignStates(Emitter& e, const Arrays& states, Arrays next) {
  std::vector<bool> changes;
  for (size_t i = 0; i < states.size(); ++i) {
    for (int axis = 0; axis < states[i].rank() && states[i].rank() == next[i].rank(); ++axis)
      e.requireEqual(next[i].sizes()[axis], states[i].sizes()[axis]);
    next[i] = e.reshape(next[i], states[i].sizes());
    changes.push_back(next[i] != states[i]);
    // It must not read an element that has its next value by then.
    const auto readsTooLate = [&](const Instruction& load) {
      for (size_t j = 0; j <= i; ++j)
        if (changes[j] && load.buffer == states[j].result().buffer)
          return j < i || load != states[i].result();
      return false;
    };
    if (std::ranges::any_of(next[i].instructions(), readsTooLate)) next[i] = e.copy(next[i]);
  }
  for (size_t i = 0; i < states.size(); ++i)
    if (changes[i]) e.store(states[i], next[i]);
}

Arrays emitControlFlow(Emitter& e, const Node& node) {
  if (node.is(Op::Scan)) return scanned(e, node);
  if (node.is(Op::Loop)) return looped(e, node);
  return node.is(Op::If) ? branched(e, node) : Arrays();
}

}  // namespace cellfuse::c_writer
