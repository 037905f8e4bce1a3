// Scan, Loop and If, as C's loops and branches.

#include <algorithm>

#include "ir/control_flow.h"
#include "ir/size_names.h"
#include "ops/infer/infer.h"
#include "ops/query.h"
#include "support/limits.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// Where the sizes differ in form, a run checks them. But that must not be a state that grows.
void requireSteady(Emitter& e, const Carried& state, const Array& now, const Array& next) {
  const Shape inferred = typeWithoutOwnSymbols(state.argument).shape;
  const auto isOfBatches = [&](const Dim& size) {
    return !broadcastSymbolsOf(size).empty() && !e.sizes().dynamicOriginOf(size);
  };
  bool isSteady = now.rank() == next.rank();
  for (int axis = 0; axis < now.rank() && isSteady; ++axis) {
    const Dim& before = now.sizes()[axis];
    const Dim& after = next.sizes()[axis];
    isSteady = inferred[axis].isKnown() || before.sameAs(after) ||
               (isOfBatches(before) && (isOfBatches(after) || after.isConstant()));
  }
  if (isSteady) return;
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
  LoopEmitter(Emitter& e, const Region& body, const std::vector<Carried>& states,
              const std::vector<Stacked>& outputs)
      : e_(e), body_(body), carried_(states), outputs_(outputs), loc_(e.loc()) {
    e.markRecurrent();
    for (const Carried& state : states) states_.push_back(e.copy(e(state.initial)));
  }

  /// Emits the body, and stores what step `index` of at most `limit` yields.
  void emitStep(const Dim& index, const Dim& limit) {
    for (size_t i = 0; i < states_.size(); ++i) e_.bind(carried_[i].argument, states_[i]);
    e_.emit(body_);
    e_.setLoc(loc_);
    for (const Stacked& output : outputs_)
      stacks_.push_back(output.sequence->isUsed() ? stack(e_(output.element), index, limit)
                                                  : Array());
  }

  void advance() {
    Arrays next;
    for (size_t i = 0; i < states_.size(); ++i)
      requireSteady(e_, carried_[i], states_[i], next.emplace_back(e_(carried_[i].next)));
    assignStates(e_, states_, next);
  }

  /// The node's results after `count` steps.
  Arrays results(const Dim& count) const {
    Arrays results = states_;
    for (const Array& stack : stacks_) {
      // The body has checked its sizes only if it took a step.
      for (const Dim& size : stack.sizes()) e_.requireAtMost(0, size);
      results.push_back(stack.rank() > 0 ? stack.sliced(0, 0, count) : stack);
    }
    return results;
  }

 private:
  Array stack(const Array& element, const Dim& index, const Dim& limit) {
    Dims sizes = element.sizes();
    const auto isOfStep = [&](const Dim& size) { return e_.sizes().isNewerThan(size, index); };
    if (!limit.isKnown() || std::ranges::any_of(sizes, isOfStep)) e_.refuseForSizes();
    sizes.insert(sizes.begin(), limit);
    Array all = e_.allocate(element.dtype(), sizes);
    e_.store(all.picked(0, index), element);
    return all;
  }

  Emitter& e_;
  const Region& body_;
  const std::vector<Carried>& carried_;
  const std::vector<Stacked>& outputs_;
  Location loc_;
  Arrays states_;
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
  LoopEmitter loop(e, scan.body, scan.states, scan.outputs);
  const Dim step = e.beginLoop(count);
  e.append(e.block([&] {
    for (size_t i = 0; i < sequences.size(); ++i) {
      const Value* element = scan.inputs[i].element;
      e.bind(element, sequences[i].picked(0, step));
      if (isMadeOfSizes(scalarContents(element))) e.define(scalarContents(element), step);
    }
    loop.emitStep(step, count);
    loop.advance();
  }));
  e.end();
  return loop.results(count);
}

// The most steps that a Loop takes. Unknown if sizes do not bound them.
Dim limitOf(Emitter& e, const Value* tripCount) {
  if (!tripCount) return {};
  if (const std::optional<Dims> numbers = e.numbersOf(tripCount))
    return provenAtMost(kFarIndex, numbers->at(0)) ? Dim() : maxOf(numbers->at(0), 0);
  const Node* producer = tripCount->producer();
  if (!producer ||
      (!producer->is(Op::Min) && !producer->is(Op::Cast) && !isReshape(producer->op())))
    return {};
  const Dim first = limitOf(e, producer->operand(0));
  return first.isKnown() || !producer->is(Op::Min) ? first : limitOf(e, producer->operand(1));
}

Arrays looped(Emitter& e, const Node& node) {
  const LoopView view(node);
  const auto scalar = [&](const Value* value) { return e.reshape(e(value), {}); };
  const Dim limit = limitOf(e, view.tripCount);
  const Array trips = view.tripCount ? e.trivial(scalar(view.tripCount)) : Array::number(INT64_MAX);
  const bool isCounted =
      limit.isKnown() && e.numbersOf(view.tripCount) &&
      (!view.initialCondition || constantInt(view.initialCondition) == 1) &&
      (view.nextCondition == view.conditionArgument || constantInt(view.nextCondition) == 1);
  LoopEmitter loop(e, view.body, view.states, view.outputs);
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
    loop.emitStep(step, limit);
    e.store(condition, scalar(view.nextCondition));
    loop.advance();
    e.store(taken, e.apply(Op::Add, {taken, Array::number(1)}));
  }));
  e.end();
  const bool stacks = std::ranges::any_of(view.outputs, &Value::isUsed, &Stacked::sequence);
  return loop.results(isCounted || !stacks ? limit : e.readSize(taken, limit));
}

// The size of a result that the two branches may disagree about. A variable is set in each.
Dim sizeOfEither(Emitter& e, const Node& node, const Dim (&own)[2], const Dim& marker,
                 std::vector<Step> (&steps)[2]) {
  const auto isLocal = [&](const Dim& size) { return e.sizes().isNewerThan(size, marker); };
  if (!isLocal(own[0]) && !isLocal(own[1])) {
    if (own[0].sameAs(own[1])) return own[0];
    if (const std::optional<Dims> isFirst = e.numbersOf(node.operand(0)))
      return e.checkedSize(maxOf(own[1] + isFirst->at(0) * (own[0] - own[1]), 0));
  }
  const Dim size = e.sizes().addVariable(maxOf(own[0], own[1]), node.loc());
  for (const int branch : {0, 1})
    steps[branch].push_back({Step::Kind::Control, node.loc(),
                             fmt::format("{} = {};", e.text(size), e.text(own[branch]))});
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
