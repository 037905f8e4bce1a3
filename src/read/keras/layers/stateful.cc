#include "read/keras/layers/stateful.h"

#include <algorithm>

#include "ir/kept_state.h"
#include "ir/walk.h"
#include "ops/query.h"
#include "read/keras/layers/math.h"

namespace cellfuse::keras {
namespace {

[[noreturn]] void rejectState(const Call& call, const std::string& why) {
  reject(cannotKeep(call.b.loc(), why));
}

// What the layer holds at this point of a call.
Values recordedStates(Call& call, const Value* x, const Values& initial) {
  Context& context = call.context;
  if (context.isDistributed) rejectState(call, "TimeDistributed runs it once for each step");
  const auto [entry, isFirstUse] = context.statefulLayers.try_emplace(
      &call.layer, Context::StatefulLayer{.firstState = std::ssize(context.keptStates)});
  for (size_t i = 0; isFirstUse && i < initial.size(); ++i)
    context.keptStates.push_back(
        addKeptInput(call.b.graph(), {call.b.loc()}, initial[i]->type(), std::nullopt));
  const auto first = context.keptStates.begin() + entry->second.firstState;
  Values states(first, first + std::ssize(initial));
  // Older releases make all their assignments at the end of a call, in no fixed order.
  if (!isFirstUse &&
      !(call.since(2, 4) && Dependence(call.b.region(), entry->second.lastResults)(x)))
    rejectState(call, "the layer is used more than once, in no certain order");
  return states;
}

// Keras 2 takes the given states only while the recorded ones are all zero.
Values recordedUnlessZero(Builder& b, const Values& recorded, const Values& given) {
  Value* isSet = nullptr;
  for (Value* state : recorded) {
    Value* isZero = b.add(Op::Equal, {state, b.scalar(state->dtype(), 0)});
    Value* any = anyAlong(b, b.reshape(b.add(Op::Not, {isZero}), {-1}), {0});
    isSet = isSet ? b.add(Op::Or, {isSet, any}) : any;
  }
  Values states;
  for (size_t i = 0; i < given.size(); ++i)
    states.push_back(b.add(Op::Where, {isSet, recorded[i], given[i]}));
  return states;
}

}  // namespace

bool keepsState(const Call& call) {
  return call.config["stateful"].flag() && !call.context.resetState;
}

Values recallStates(Call& call, const Value* x, const Values& initial, bool areGiven) {
  Values recorded = recordedStates(call, x, initial);
  if (!areGiven) return recorded;
  const bool isTensorFlows = call.context.version.isTensorFlows;
  if (call.since(3) || (!isTensorFlows && !call.since(2, 4))) return initial;
  if (!call.since(2, 3))
    rejectState(call,
                "the releases with this version differ in whether initial_state overrides it");
  return recordedUnlessZero(call.b, recorded, initial);
}

void rememberStates(Call& call, const Values& states, Value* outputs) {
  Context::StatefulLayer& layer = call.context.statefulLayers.at(&call.layer);
  std::ranges::copy(states, call.context.keptStates.begin() + layer.firstState);
  layer.lastResults = states;
  layer.lastResults.push_back(outputs);
}

}  // namespace cellfuse::keras
