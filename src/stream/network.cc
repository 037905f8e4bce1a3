#include "stream/network.h"

#include <algorithm>

#include "ir/indexing.h"
#include "rewrite/padding.h"
#include "rewrite/run_time_check.h"

namespace cellfuse::stream {
namespace {

using Kind = Signal::Kind;
using Role = Stage::Role;

int64_t roundedDown(int64_t number, int64_t divisor) { return floorDiv(number, divisor).value(); }

// Only the first operand has steps.
Reads readsOfFirst(const Signals& operands, const Extent& extent) {
  Reads reads = readsOf(operands, {});
  reads.front().extent = extent;
  return reads;
}

Extent operandExtentOf(const Spread& how, const Extent& extent) {
  const Extent full = extent.shifted(how.shift);
  return {roundedDown(full.from - std::max<int64_t>(how.reach - how.factor, 0), how.factor),
          -roundedDown(-full.to, how.factor), extent.isAtEnd};
}

/// The stage of Network::joined().
struct Joint {
  Edge front;
  const Signal* x;
  Edge back;
  Location loc;

  // How far an extent goes into the edge at the back.
  int64_t overhang(const Extent& extent) const {
    return back.count > 0 ? std::max<int64_t>(extent.to - front.count - x->timing.extra, 0) : 0;
  }

  Extent inner(const Extent& extent) const {
    Extent own = extent.shifted(-front.count);
    own.to -= overhang(extent);
    if (own.isAtEnd) own.from = std::min(own.from, own.to - 1);
    return own;
  }

  Reads reads(const Extent& extent) const {
    return {{x, inner(extent)}, {front.steps}, {overhang(extent) > 0 ? back.steps : nullptr}};
  }

  Value* withBack(Work& work, Value* steps, Value* edge) const {
    Builder& b = work.b;
    const int axis = x->place.axis;
    const int64_t count = overhang(work.extent);
    if (back.broadcasts) {
      Values sizes;
      for (int other = 0; other < steps->rank(); ++other)
        sizes.push_back(other == axis ? b.intScalar(count) : b.sizeOf(steps, other));
      edge = b.add(Op::Expand, {edge ? edge : b.scalar(steps->dtype(), 0), b.shapeFrom(sizes)});
    }
    return work.crop(b.concat({steps, b.slice(edge, axis, 0, count)}, axis), x->place,
                     work.extent.from - front.count - inner(work.extent).from, 0);
  }

  Value* withFront(Work& work, Value* steps, Value* edge) const {
    Builder& b = work.b;
    const int axis = x->place.axis;
    const int64_t from = work.extent.from;
    // If the steps of x begin with the first call, the edge is what a state starts from.
    const Result<StateType> type = typeOfSteps(work.sizes, loc, *x, front.count - from);
    if (!work.extent.isAtEnd && work.extent.to == front.count && type && !x->isGenerated &&
        x->readyAt == 1 && (!front.steps || front.steps->readyAt == 1)) {
      if (!front.broadcasts)
        edge = from < 0 ? paddedAt(b, PaddedEnd::Front, edge, axis, b.intScalar(-from))
                        : work.crop(edge, x->place, from, 0);
      return work.withPast(work.crop(steps, x->place, front.count - from, 0), axis, *type, edge);
    }
    if (!front.broadcasts && front.count > 1)
      edge = b.add(Op::Gather, {edge, work.positionsUpTo(x->timing, front.count - 1)},
                   {{"axis", axis}});
    return where(work.hasReached(*x, front.count), steps,
                 edge ? edge : b.scalar(steps->dtype(), 0));
  }

  Values operator()(Work& work, const Values& operands) const {
    Value* steps = operands[0];
    if (overhang(work.extent) > 0) steps = withBack(work, steps, operands[2]);
    const bool showsFront = front.count > 0 && work.lowest(x->timing) < front.count;
    if (showsFront && (front.steps || !work.startsWithZeros))
      steps = withFront(work, steps, operands[1]);
    return {steps};
  }
};

// Until the steps have arrived, a state takes whatever stands in their place.
Value* latched(Work& work, Value* steps, const Signal& x, const StateType& type, int64_t readyAt) {
  Builder& b = work.b;
  const int axis = x.place.axis;
  const int64_t count = type.type.shape[axis].value();
  if (readyAt == 1) {
    const States::State state = work.states.add(b, type, b.slice(steps, axis, 0, count));
    work.states.setNext(state, state.value);
    return state.value;
  }
  const auto rate = static_cast<double>(x.timing.rate);
  const Term seen = work.clocks[x.timing.clock].seen(b, readyAt);
  const Term wanted = Term(b, b.iota(b.intScalar(count))).cast(DType::F32) +
                      rate * static_cast<double>(readyAt - 1) - seen * rate;
  const Term last = (sizeOf(b, steps, axis) - 1).cast(DType::F32);
  Value* fresh =
      b.add(Op::Gather, {steps, atLeast(wanted, 0).apply(Op::Min, last).cast(DType::I32)},
            {{"axis", axis}});
  const States::State state = work.states.add(b, type);
  Value* held = where(seen < static_cast<double>(readyAt), fresh, state.value);
  work.states.setNext(state, held);
  return held;
}

/// Runs a recurrence over an extent, but takes no step at a negative position.
struct Walk {
  Recurrence recurrence;
  Signal like;

  // `values` are the sequences, the other operands and the states.
  Values operator()(Work& work, const Values& values) const {
    const auto others = values.begin() + std::ssize(recurrence.sequences);
    const auto states = others + std::ssize(recurrence.others);
    Recurrence::Operands operands{
        {values.begin(), others}, {others, states}, {states, values.end()}};
    if (work.extent.isAtEnd) return run(work, operands);
    std::vector<States::State> ports;
    for (size_t i = 0; i < operands.states.size(); ++i) {
      ports.push_back(work.states.add(work.b, recurrence.states[i].type, operands.states[i]));
      operands.states[i] = ports.back().value;
    }
    Values results = run(work, operands);
    for (size_t i = 0; i < ports.size(); ++i)
      work.states.setNext(ports[i], results[recurrence.outputs.size() + i]);
    return results;
  }

  Values run(Work& work, Recurrence::Operands operands) const {
    Builder& b = work.b;
    const Timing& timing = like.timing;
    const int64_t delay = -work.extent.from;
    if (work.lowest(timing) >= 0) return recurrence.run(b, operands);
    const std::optional<int64_t> chunks = work.clocks[timing.clock].fixedChunks();
    if (recurrence.masksCheaply || work.extent.isAtEnd ||
        (chunks ? delay % (*chunks * timing.rate) != 0 : work.clocks[timing.clock].plansSizes())) {
      operands.isReal = work.hasReached(like, 0);
      return recurrence.run(b, operands);
    }
    const Term early =
        static_cast<double>(delay) - work.chunksSeen(timing, 0) * static_cast<double>(timing.rate);
    Values results = chunks ? recurrence.run(b, operands) : runAfter(work, operands, early);
    const Term hasStepped =
        chunks ? work.chunksSeen(timing, 0) > static_cast<double>(timing.chunksFor(delay, 0) - 1)
               : early < work.count(timing).cast(DType::F32);
    for (size_t i = 0; i < operands.states.size(); ++i) {
      Value*& next = results[recurrence.outputs.size() + i];
      next = where(hasStepped, next, operands.states[i]);
    }
    return results;
  }

  // Runtimes fail on no steps, so the last one is always taken.
  Values runAfter(Work& work, Recurrence::Operands operands, const Term& early) const {
    Builder& b = work.b;
    const Term count = work.count(like.timing);
    Value* skipped = b.squeeze(atLeast(early, 0).cast(DType::I64).apply(Op::Min, count - 1), {0});
    for (Value*& sequence : operands.sequences)
      if (sequence) sequence = b.sliceBetween(sequence, 0, skipped, count);
    Values results = recurrence.run(b, operands);
    for (size_t i = 0; i < recurrence.outputs.size(); ++i)
      results[i] = paddedAt(b, PaddedEnd::Front, results[i], 0, skipped);
    return results;
  }
};

}  // namespace

Reads readsOf(const Signals& signals, const Extent& extent) {
  Reads reads;
  for (const Signal* signal : signals) reads.push_back({signal, extent});
  return reads;
}

int64_t firmlyKnown(const Signal& x) {
  return x.readyAt > 1 ? std::min(x.timing.known, x.timing.rate * (1 - x.readyAt)) : x.timing.known;
}

Result<StateType> typeOfSteps(const SteadySizes& sizes, const Location& owner, const Signal& x,
                              int64_t count) {
  Dims dims = x.type.shape.dims();
  dims.at(x.place.axis) = count;
  return sizes.stateType(owner, {x.type.dtype, dims}, x.origin);
}

Signal Network::alignedWith(const Signals& operands) {
  const auto hasSteps = [](const Signal* signal) { return signal && signal->is(Kind::Steps); };
  Signal result = **std::ranges::find_if(operands, hasSteps);
  for (const Signal* operand : operands) {
    if (!operand) continue;
    result.readyAt = std::max(result.readyAt, operand->readyAt);
    result.definedAt = std::max(result.definedAt, operand->definedAt);
    if (!hasSteps(operand)) continue;
    result.timing.known = std::min(result.timing.known, operand->timing.known);
    result.timing.extra = std::min(result.timing.extra, operand->timing.extra);
    result.isGenerated &= operand->isGenerated;
  }
  return result;
}

// A state cannot hold steps that share their axis with others. Where padding has just been added,
// the state is better kept in front of it, where zeros are its start.
Role Network::roleFor(const Signal& result, Cost cost) {
  const bool followsPadding = result.timing.known > 0 || result.readyAt > 1;
  return result.isGenerated || result.place.isMerged() || (cost == Cost::Moves && followsPadding)
             ? Role::View
             : Role::Stored;
}

Signals Network::addStage(Stage stage, std::vector<Signal> results) {
  Stage& added = plan_.stages.emplace_back(std::move(stage));
  if (node) added.loc = node->loc();
  for (Signal& result : results) {
    result.stage = &added;
    result.definedAt = std::max(result.definedAt, result.readyAt);
    if (result.is(Kind::Steps)) {
      Timing& timing = result.timing;
      result.definedAt = std::max(result.definedAt, timing.chunksFor(1, timing.extra));
      timing.known = std::min(timing.known, Timing::kEndless);
      if (added.role != Role::View) timing.known = firmlyKnown(result);
      // No step is known before it is right.
      if (timing.known == firmlyKnown(result)) result.readyAt = 1;
    }
    added.results.push_back(add(std::move(result)));
  }
  return added.results;
}

const Signal* Network::input(const Signal& like) {
  const auto make = [x = const_cast<Value*>(like.origin), axis = like.place.axis,
                     chunk = like.timing.rate](Work& work, const Values&) -> Values {
    if (chunk == 1 || x->shape()[axis].isConstant()) return {x};
    // A call that has no whole chunks must fail rather than be wrong.
    Builder& b = work.b;
    const Term remainder = sizeOf(b, x, axis).apply(Op::Mod, static_cast<double>(chunk));
    const Term one = oneOrFailure(remainder.apply(Op::Equal, 0.0)).cast(x->dtype());
    return {b.add(x->dtype() == DType::Bool ? Op::And : Op::Mul, {x, one})};
  };
  return addStage({Role::Stored, like.origin->name, nullptr, make}, {like}).front();
}

Signals Network::whole(const Signals& operands, int count, Stage::Make make, Signal like) {
  for (const Signal* operand : operands) {
    if (!operand) continue;
    like.readyAt = std::max(like.readyAt, operand->readyAt);
    like.definedAt = std::max(like.definedAt, operand->definedAt);
    if (operand->kind <= like.kind || operand->isSettled) continue;
    like.kind = operand->kind;
    like.cause = operand->cause;
  }
  return addStage({Role::Whole, {}, std::bind_front(readsOf, operands), std::move(make)},
                  std::vector(count, like));
}

Signals Network::stepwise(const Signals& operands, const std::vector<Place>& places, Cost cost,
                          Stage::Make make) {
  std::vector<Signal> results(places.size(), alignedWith(operands));
  for (size_t i = 0; i < places.size(); ++i) results[i].place = places[i];
  Stage stage{
      roleFor(results.front(), cost), {}, std::bind_front(readsOf, operands), std::move(make)};
  return addStage(std::move(stage), std::move(results));
}

const Signal* Network::generated(const Signal& like, const Signals& operands, Stage::Make make) {
  Signal result{.kind = Kind::Steps, .type = like.type, .place = like.place, .timing = like.timing};
  result.timing.known = Timing::kEndless;
  result.isGenerated = true;
  for (const Signal* operand : operands)
    if (operand) result.readyAt = std::max(result.readyAt, operand->readyAt);
  return addStage({Role::View, {}, std::bind_front(readsOf, operands), std::move(make)}, {result})
      .front();
}

const Signal* Network::windowed(const Signals& operands, int64_t reach, int64_t stride,
                                const Place& place, Cost cost, Stage::Make make) {
  Signal result = alignedWith(operands);
  Timing& timing = result.timing;
  timing = {timing.clock, timing.rate / stride, roundedDown(timing.extra - reach, stride) + 1,
            roundedDown(timing.known - reach, stride) + 1};
  result.place = place;
  const auto reads = [=](const Extent& extent) {
    return readsOfFirst(operands,
                        {extent.from * stride, (extent.to - 1) * stride + reach, extent.isAtEnd});
  };
  return addStage({roleFor(result, cost), {}, reads, std::move(make)}, {result}).front();
}

const Signal* Network::spread(const Signals& operands, const Spread& how, const Place& place,
                              const MakeSpread& make) {
  Signal result = alignedWith(operands);
  Timing& timing = result.timing;
  timing = {timing.clock, timing.rate * how.factor, how.extra,
            timing.known * how.factor - how.shift};
  result.place = place;
  const auto reads = [=](const Extent& extent) {
    return readsOfFirst(operands, operandExtentOf(how, extent));
  };
  const auto cropped = [=](Work& work, const Values& values) -> Values {
    const Extent full = work.extent.shifted(how.shift);
    const Extent own = operandExtentOf(how, work.extent);
    return {make(work, values, full.from - own.from * how.factor,
                 (own.to - 1) * how.factor + how.reach - full.to)};
  };
  return addStage({roleFor(result, Cost::Computes), {}, reads, cropped}, {result}).front();
}

const Signal* Network::refined(const Signal* x, int64_t factor, const Place& place,
                               const Stage::Make& make) {
  const auto cropped = [=](Work& work, const Values& operands, int64_t front, int64_t back) {
    return work.crop(make(work, operands).front(), place, front, back);
  };
  return spread({x}, {factor, factor, 0, x->timing.extra * factor}, place, cropped);
}

const Signal* Network::regrouped(const Signal* x, int64_t steps, int64_t factor, const Place& place,
                                 const Stage::Make& make) {
  Signal result = *x;
  for (int64_t* count : {&result.timing.rate, &result.timing.extra, &result.timing.known})
    *count = *count / steps * factor;
  result.place = place;
  const auto groupsOf = [=](const Extent& extent) {
    return Extent{roundedDown(extent.from, factor), -roundedDown(-extent.to, factor)};
  };
  const auto reads = [=](const Extent& extent) {
    const Extent groups = groupsOf(extent);
    return Reads{{x, {groups.from * steps, groups.to * steps, extent.isAtEnd}}};
  };
  const auto cropped = [=](Work& work, const Values& values) -> Values {
    const Extent groups = groupsOf(work.extent);
    return {work.crop(make(work, values).front(), place, work.extent.from - groups.from * factor,
                      groups.to * factor - work.extent.to)};
  };
  return addStage({roleFor(result, Cost::Moves), {}, reads, cropped}, {result}).front();
}

const Signal* Network::cut(const Signal* x, int64_t front, int64_t back) {
  Signal result = *x;
  result.timing.known -= front;
  result.timing.extra -= front + back;
  const auto reads = [=](const Extent& extent) { return Reads{{x, extent.shifted(front)}}; };
  const auto same = [](Work&, const Values& operands) { return operands; };
  const auto startsWithZeros = [=](bool operandDoes) { return operandDoes && front == 0; };
  return addStage({Role::View, {}, reads, same, startsWithZeros}, {result}).front();
}

const Signal* Network::joined(const Edge& front, const Signal* x, const Edge& back) {
  Signal result = *x;
  Timing& timing = result.timing;
  if (back.count > 0) timing.known = std::min(timing.known, timing.extra);
  timing.known += front.count;
  timing.extra += front.count + back.count;
  if (front.steps) result.readyAt = std::max(result.readyAt, front.steps->readyAt);
  if (back.steps) result.definedAt = std::max(result.definedAt, back.steps->definedAt);
  const Joint joint{front, x, back, node->loc()};
  const auto startsWithZeros = [=](bool operandDoes) {
    return front.count > 0 ? !front.steps : operandDoes;
  };
  return addStage({Role::View, {}, std::bind_front(&Joint::reads, joint), joint, startsWithZeros},
                  {result})
      .front();
}

Result<const Signal*> Network::head(const Signal* x, int64_t count) {
  CF_ASSIGN(const StateType type, typeOfSteps(plan_.sizes, node->loc(), *x, count));
  // Padding in front makes steps known early, but the first call needs only so many.
  const int64_t known = std::min(x->timing.known, std::max<int64_t>(count - x->timing.rate, 0));
  const int64_t readyAt = std::max(x->readyAt, x->timing.chunksFor(count, known));
  const auto reads = [=](const Extent&) {
    return Reads{{x, {x->timing.rate * (1 - readyAt), known}}};
  };
  const auto make = [=](Work& work, const Values& operands) -> Values {
    return {latched(work, operands[0], *x, type, readyAt)};
  };
  const Signal result{
      .kind = Kind::Head, .cause = node, .readyAt = readyAt, .definedAt = x->definedAt};
  return addStage({Role::Whole, {}, reads, make}, {result}).front();
}

const Signal* Network::ending(const Signal* x, int64_t count, int64_t skipped) {
  const int64_t end = x->timing.extra - skipped;
  const auto reads = [=](const Extent&) { return Reads{{x, {end - count, end, true}}}; };
  const Signal result{.kind = Kind::Summary,
                      .cause = node,
                      .definedAt = std::max(x->definedAt, x->timing.chunksFor(count, end))};
  return addStage({Role::Whole, {}, reads, [](Work&, const Values& steps) { return steps; }},
                  {result})
      .front();
}

// The steps that are known before the state may take them are run again by each call.
const Signal* Network::runningAhead(const Signal* committed, int64_t known) {
  const int64_t last = committed->timing.known;
  Signal result = *committed;
  result.timing.known = known;
  const auto reads = [=](const Extent& extent) -> Reads {
    if (extent.isAtEnd || extent.to <= last) return {{committed, extent}};
    return {{committed, {std::min(extent.from, last), last}}, {committed, {last, extent.to, true}}};
  };
  const auto make = [=](Work& work, const Values& parts) -> Values {
    if (parts.size() == 1) return parts;
    return {work.crop(work.b.concat(parts, committed->place.axis), committed->place,
                      std::max<int64_t>(work.extent.from - last, 0), 0)};
  };
  return addStage({Role::View, {}, reads, make}, {result}).front();
}

Signals Network::recurrent(const Recurrence& recurrence) {
  Signals operands = recurrence.sequences;
  std::ranges::copy(recurrence.others, std::back_inserter(operands));
  Signals withFirstStates = operands;
  for (const Recurrence::State& state : recurrence.states) withFirstStates.push_back(state.first);

  Signal like = alignedWith(withFirstStates);
  like.isGenerated = false;
  const int64_t extra = like.timing.extra;
  const int64_t known = firmlyKnown(like);
  // A final state must not have seen the steps that the source cuts off its end.
  const int64_t committed = like.timing.known =
      std::min<int64_t>({known, 0, recurrence.givesFinalStates ? extra : 0});
  std::vector<Signal> results(recurrence.outputs.size(), like);
  // A state may keep these steps although the planner binds only a view of them.
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].origin = recurrence.outputs[i];
    results[i].type = results[i].origin->type();
    results[i].place = Place::along(results[i].origin, recurrence.axis);
  }
  const Signal state{.kind = Kind::Summary,
                     .cause = node,
                     .definedAt = std::max(like.definedAt, like.timing.chunksFor(1, extra))};
  results.resize(results.size() + recurrence.states.size(), state);
  // The schedule reads the timing from a result with steps, which a sum does not have.
  results.push_back(like);

  const Walk walk{recurrence, like};
  const auto make = [=](Work& work, const Values& values) {
    Values made = walk(work, values);
    made.push_back(nullptr);
    return made;
  };
  const Signals all = addStage({Role::Recurrent, {}, nullptr, make}, results);
  const auto firstState = all.begin() + std::ssize(recurrence.outputs);
  Signals withStates = operands;
  withStates.insert(withStates.end(), firstState, all.end() - 1);
  plan_.stages.back().reads = [=](const Extent& extent) {
    return readsOf(extent.isAtEnd ? withStates : withFirstStates, extent);
  };

  Signals given(all.begin(), firstState);
  if (known > committed)
    for (const Signal*& sequence : given) sequence = runningAhead(sequence, known);
  if (!recurrence.givesFinalStates) return given;
  Signals finals(firstState, all.end() - 1);
  if (extra > committed) {
    // The source takes the steps that are not known yet as well, with the padding at its end.
    const Extent rest{committed, extra, true};
    const auto finish = [=](Work& work, const Values& values) {
      work.extent = rest;
      const Values made = walk(work, values);
      return Values(made.begin() + std::ssize(walk.recurrence.outputs), made.end());
    };
    const auto reads = [=](const Extent&) { return readsOf(withStates, rest); };
    finals = addStage({Role::Whole, {}, reads, finish}, std::vector(finals.size(), state));
  }
  std::ranges::copy(finals, std::back_inserter(given));
  return given;
}

}  // namespace cellfuse::stream
