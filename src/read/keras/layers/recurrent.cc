#include <algorithm>

#include "ir/kept_state.h"
#include "ir/walk.h"
#include "read/keras/layers/cells.h"
#include "read/keras/layers/math.h"
#include "read/keras/layers/table.h"
#include "read/keras/layers/window.h"

// A recurrent layer becomes a Scan over time-major input whose body spells its cells out. Fusing
// them is left to the passes that all formats share.

namespace cellfuse::keras {
namespace {

/// What a layer is run on, and the settings that Bidirectional overrides.
struct Run {
  Value* x = nullptr;
  Value* mask = nullptr;
  Values initialStates;
  bool backwards = false;
  bool zeroWhereMasked = false;
};

struct Outcome {
  Value* output = nullptr;
  Values states;
};

bool isConvolutional(const LayerSpec& layer) { return layer.className.starts_with("ConvLSTM"); }
bool isTimeMajor(const LayerSpec& layer) { return layer.config()["time_major"].flag(); }
bool returnsSequences(const LayerSpec& layer) { return layer.config()["return_sequences"].flag(); }

Value* swapBatchAndTime(Builder& b, const LayerSpec& layer, Value* x) {
  return isTimeMajor(layer) ? x : b.moveAxis(x, 1, 0);
}

/// The layer's cells from the first to the last; each feeds the next.
void collectCells(Call& call, int64_t inputSize, std::vector<StepCell>& cells) {
  const LayerSpec& layer = call.layer;
  if (layer.weightProblem) reject(*layer.weightProblem);
  if (layer.className == "RNN" || layer.className == "StackedRNNCells") {
    if (layer.children.empty()) malformed("it has no cells");
    for (const auto& child : layer.children) {
      if (!child.layer->className.ends_with("Cell") && child.layer->className != "StackedRNNCells")
        unsupported("{} cannot be converted as a cell", child.layer->className);
      Call inner(call.b, call.context, *child.layer, call.arguments);
      collectCells(inner, inputSize, cells);
      inputSize = cells.back().stateSizes[0];
    }
  } else {
    cells.push_back(isConvolutional(layer) ? convolutionalCell(call) : denseCell(call, inputSize));
  }
}

/// `steps` is time-major, and has the states' shape but for axis 2.
Values initialStatesOf(Call& call, const Run& run, const std::vector<StepCell>& cells,
                       Value* steps) {
  Builder& b = call.b;
  Ints sizes;
  for (const StepCell& cell : cells)
    sizes.insert(sizes.end(), cell.stateSizes.begin(), cell.stateSizes.end());
  if (!run.initialStates.empty() && run.initialStates.size() != sizes.size())
    malformed("it is given {} initial states, but has {}", run.initialStates.size(), sizes.size());
  Values states;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (run.initialStates.empty()) {
      Values shape{b.sizeOf(steps, 1), b.intScalar(sizes[i])};
      for (int axis = 3; axis < steps->rank(); ++axis) shape.push_back(b.sizeOf(steps, axis));
      states.push_back(b.fill(b.shapeFrom(shape), call.dtype(), 0));
      continue;
    }
    Value* state = b.cast(run.initialStates[i], call.dtype());
    const bool rankFits = state->rank() == steps->rank() - 1;
    if (rankFits && isConvolutional(call.layer)) state = toChannelsFirst(call, state);
    if (!rankFits || (staticSize(state, 1) >= 0 && staticSize(state, 1) != sizes[i]))
      malformed("initial state {} has the shape {}", i, run.initialStates[i]->shape().str());
    states.push_back(state);
  }
  return states;
}

/// The final states, then the last cell's outputs. At a masked step the states are kept, and the
/// output is zero or else the kept state.
Values scan(Builder& b, const std::vector<StepCell>& cells, const Values& initial, Value* steps,
            Value* mask, bool zeroWhereMasked) {
  const auto elementOf = [](const Value* sequence) {
    const Dims& dims = sequence->shape().dims();
    return Type{sequence->dtype(), Dims(dims.begin() + 1, dims.end())};
  };
  auto body = b.newRegion();
  for (const Value* state : initial) body->addArgument(state->type());
  Value* x = body->addArgument(elementOf(steps));
  Value* counts = mask ? body->addArgument(elementOf(mask)) : nullptr;
  Builder inner(*body, b.loc());

  Values results;
  Value* output = nullptr;
  for (const StepCell& cell : cells) {
    const auto first = body->arguments().begin() + std::ssize(results);
    const Values before(first, first + std::ssize(cell.stateSizes));
    const Values after = cell.step(inner, x, before);
    for (size_t i = 0; i < after.size(); ++i)
      results.push_back(counts ? Term{inner, after[i]}.keptWhere(counts, before[i]) : after[i]);
    x = after[0];
    output = results[results.size() - after.size()];
  }
  results.push_back(counts && zeroWhereMasked ? Term{inner, x}.keptWhere(counts, 0.0) : output);
  body->setResults(results);
  return b.addScan(initial, mask ? Values{steps, mask} : Values{steps}, std::move(body))->results();
}

/// The states of `cells`, which are in this order, with the last cell's first.
Values reversedByCell(const Values& states, const std::vector<StepCell>& cells) {
  Values reversed;
  for (const StepCell& cell : cells) {
    const auto first = states.begin() + std::ssize(reversed);
    reversed.insert(reversed.begin(), first, first + std::ssize(cell.stateSizes));
  }
  return reversed;
}

/// Rejects what old releases did with a stack of cells, where we cannot follow.
void checkOldStack(const Call& call, const Run& run) {
  const Context& context = call.context;
  const bool isReversed = context.reversesStackedStates();
  if (isReversed && !run.initialStates.empty())
    unsupported("a stack of cells with initial states cannot be converted from before Keras 2.2.3");
  // Several releases of TensorFlow have this one version, and differ in the order.
  if (isReversed && context.version.isTensorFlows && call.config["return_state"].flag())
    unsupported("the order of its states cannot be told from the file");
  if (run.mask && context.maskedStepsOutputState() &&
      (!isReversed || context.version.isTensorFlows))
    unsupported("at a masked step, this release outputs the first cell's state");
}

/// Time-major, with axes of size 1 for the features.
Value* stepMaskOf(Call& call, Value* mask, int rank) {
  if (mask->rank() < 2 || mask->rank() > rank || (mask->rank() > 2 && isConvolutional(call.layer)))
    unsupported("its mask has the shape {}", mask->shape().str());
  return withTrailingAxes(call.b, swapBatchAndTime(call.b, call.layer, mask), rank);
}

// A stateful layer starts each call from the states that its last call ended in.

// What the layer holds at this point of a call.
Values recordedStates(Call& call, const Value* x, const Values& initial) {
  Context& context = call.context;
  if (context.isDistributed)
    reject(cannotKeep(call.b.loc(), "TimeDistributed runs it once for each step"));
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
    reject(cannotKeep(call.b.loc(), "the layer is used more than once, in no certain order"));
  return states;
}

// Keras 2 takes the given states only while the recorded ones are all zero.
Values recordedUnlessZero(Builder& b, const Values& recorded, const Values& given) {
  Value* isSet = nullptr;
  for (Value* state : recorded) {
    Value* any = anyAlong(b, b.reshape(isZero({b, state}).apply(Op::Not), {-1}), {0});
    isSet = isSet ? b.add(Op::Or, {isSet, any}) : any;
  }
  Values states;
  for (size_t i = 0; i < given.size(); ++i)
    states.push_back(b.add(Op::Where, {isSet, recorded[i], given[i]}));
  return states;
}

/// The states that a stateful layer starts from when it is run on `x`. `initial` are zeros of their
/// shapes, or with `areGiven` the initial states that the layer is called with.
Values recallStates(Call& call, const Value* x, const Values& initial, bool areGiven) {
  Values recorded = recordedStates(call, x, initial);
  if (!areGiven) return recorded;
  const bool isTensorFlows = call.context.version.isTensorFlows;
  if (call.since(3) || (!isTensorFlows && !call.since(2, 4))) return initial;
  if (!call.since(2, 3))
    reject(
        cannotKeep(call.b.loc(),
                   "the releases with this version differ in whether initial_state overrides it"));
  return recordedUnlessZero(call.b, recorded, initial);
}

/// Notes the states that it ends in, and the sequence that it gives.
void rememberStates(Call& call, const Values& states, Value* outputs) {
  Context::StatefulLayer& layer = call.context.statefulLayers.at(&call.layer);
  std::ranges::copy(states, call.context.keptStates.begin() + layer.firstState);
  layer.lastResults = states;
  layer.lastResults.push_back(outputs);
}

Outcome runLayer(Call& call, const Run& run) {
  Builder& b = call.b;
  const LayerSpec& layer = call.layer;
  if (isConvolutional(layer) && !call.since(2))
    unsupported("Keras 1's ConvLSTM2D cannot be converted");
  const int rank = 3 + layer.spatialRank();
  if (run.x->rank() != rank)
    malformed("{} needs {} axes, but gets {}", layer.className, rank, run.x->shape().str());
  const bool isStateful = call.config["stateful"].flag() && !call.context.resetState;
  std::vector<StepCell> cells;
  collectCells(call, staticSize(run.x, -1), cells);
  if (cells.size() > 1) checkOldStack(call, run);

  Value* steps = swapBatchAndTime(b, layer, b.cast(run.x, call.dtype()));
  if (isConvolutional(layer)) steps = convolveSteps(call, toChannelsFirst(call, steps, 2));
  Value* forwardMask = run.mask ? stepMaskOf(call, run.mask, rank) : nullptr;
  Value* mask = forwardMask && run.backwards ? b.flip(forwardMask, 0) : forwardMask;
  if (run.backwards) steps = b.flip(steps, 0);

  // Unrolled, Keras zeroes a backward layer's outputs with the mask that it has not flipped.
  const bool zeroesOutOfStep =
      mask && run.zeroWhereMasked && run.backwards && call.config["unroll"].flag();
  const bool zeroesInStep = run.zeroWhereMasked && !zeroesOutOfStep;
  Values initial = initialStatesOf(call, run, cells, steps);
  if (isStateful) initial = recallStates(call, run.x, initial, !run.initialStates.empty());
  Values states = scan(b, cells, initial, steps, mask, zeroesInStep);
  Term output{b, states.back()};
  states.pop_back();
  if (isStateful) rememberStates(call, states, output);

  // A masked step repeats the previous output, which is zero at first even if the state is not.
  const bool startsFromZero =
      mask && (isStateful || !run.initialStates.empty()) && !call.context.maskedStepsOutputState();
  if (!returnsSequences(layer)) {
    output = states[states.size() - cells.back().stateSizes.size()];
    if (mask && run.zeroWhereMasked) {
      output = output.keptWhere(b.pick(mask, 0, -1), 0.0);
    } else if (startsFromZero) {
      output = output.keptWhere(anyAlong(b, mask, {0}), 0.0);
    }
  } else {
    if (startsFromZero && !zeroesInStep) {
      const Term seen = output.with(b.cast(mask, DType::F32)).apply(Op::CumSum, b.intScalar(0));
      output = output.keptWhere(seen.apply(Op::Greater, 0.0), 0.0);
    }
    if (zeroesOutOfStep) output = output.keptWhere(forwardMask, 0.0);
    output = swapBatchAndTime(b, layer, output);
  }
  if (isConvolutional(layer)) {
    output = fromChannelsFirst(call, output, returnsSequences(layer) ? 2 : 1);
    for (Value*& state : states) state = fromChannelsFirst(call, state);
  }
  return {output, call.context.reversesStackedStates() ? reversedByCell(states, cells) : states};
}

/// Before Keras 3 the initial states follow the sequence in the first argument.
Run runOf(Call& call) {
  const KerasTensors inputs = call.inputs();
  const Argument& named = call.argument(1, {"initial_state"});
  if (!named.isAbsent() && named.flattened().empty())
    unsupported("its initial state is a constant rather than a layer's output");
  if (call.config["num_constants"].integer(0) > 0) unsupported("it is given constants");
  Run run{inputs[0].value, call.mask()};
  for (size_t i = 1; i < inputs.size(); ++i) run.initialStates.push_back(inputs[i].value);
  if (run.initialStates.empty())
    for (const KerasTensor& state : named.flattened()) run.initialStates.push_back(state.value);
  // Keras 3 passes a mask on by itself only to a layer that is given a single tensor.
  const bool maskIsNamed = !call.argument(Call::kKeywordOnly, {"mask"}).flattened().empty();
  if (call.since(3) && !run.initialStates.empty() && !maskIsNamed) run.mask = nullptr;
  return run;
}

Value* outputMaskOf(const Call& call, const LayerSpec& layer) {
  return returnsSequences(layer) && call.context.sequenceLayersKeepMasks() ? call.mask() : nullptr;
}

KerasTensors lowerRecurrent(Call& call) {
  Run run = runOf(call);
  run.backwards = call.config["go_backwards"].flag();
  run.zeroWhereMasked = call.config["zero_output_for_mask"].flag();
  const Outcome outcome = runLayer(call, run);
  KerasTensors results{{outcome.output, outputMaskOf(call, call.layer)}};
  if (call.config["return_state"].flag())
    for (Value* state : outcome.states) results.push_back({state});
  return results;
}

Values mergeDirections(Call& call, const Term& forward, Value* backward) {
  const Config& mode = call.config["merge_mode"];
  if (mode.says("concat") || !call.config.has("merge_mode"))
    return {call.b.concat({forward, backward}, forward->rank() - 1)};
  if (mode.isNull()) return {forward, backward};
  checkBroadcast(forward, backward);
  if (mode.says("sum")) return {forward + backward};
  if (mode.says("mul")) return {forward * backward};
  if (mode.says("ave")) return {(forward + backward) / 2.0};
  malformed("'{}' is not a merge mode", mode.text());
}

KerasTensors lowerBidirectional(Call& call) {
  Builder& b = call.b;
  const Run whole = runOf(call);
  const LayerSpec& first = *call.layer.children[0].layer;
  std::vector<Outcome> outcomes;
  for (const auto& child : call.layer.children) {
    const LayerSpec& layer = *child.layer;
    if (layer.kind->lower != lowerRecurrent)
      unsupported("it wraps {}, not a recurrent layer", layer.className);
    if (returnsSequences(layer) != returnsSequences(first))
      malformed("its two layers do not match");
    const bool isSecond = !outcomes.empty();
    const bool isMirrored = isSecond && call.config["backward_layer"].isNull();
    const auto middle = whole.initialStates.begin() + std::ssize(whole.initialStates) / 2;
    const Run run{whole.x, whole.mask,
                  isSecond ? Values(middle, whole.initialStates.end())
                           : Values(whole.initialStates.begin(), middle),
                  layer.config()["go_backwards"].flag() != isMirrored,
                  returnsSequences(layer) && call.context.bidirectionalZeroesMaskedSteps()};
    Call inner(b, call.context, layer, call.arguments);
    outcomes.push_back(runLayer(inner, run));
  }
  Value* backward = outcomes[1].output;
  if (returnsSequences(first)) backward = b.flip(backward, isTimeMajor(first) ? 0 : 1);
  KerasTensors results;
  for (Value* output : mergeDirections(call, {b, outcomes[0].output}, backward))
    results.push_back({output, outputMaskOf(call, first)});
  for (const Outcome& outcome : outcomes)
    for (Value* state : outcome.states)
      if (first.config()["return_state"].flag()) results.push_back({state});
  return results;
}

/// A cell that is called by itself gives its output, then its states.
KerasTensors lowerCell(Call& call) {
  Value* x = call.floatsOfRank(2);
  std::vector<StepCell> cells;
  collectCells(call, staticSize(x, 1), cells);
  Run run;
  for (const KerasTensor& state : call.argument(1, {"states"}).flattened())
    run.initialStates.push_back(state.value);
  const Values states =
      cells[0].step(call.b, x, initialStatesOf(call, run, cells, call.b.unsqueeze(x, {0})));
  KerasTensors results{{states[0]}};
  for (Value* state : states) results.push_back({state});
  return results;
}

Slots convLstmSlots(const LayerSpec& layer, Version version) {
  if (version.generation == 1) return numberedSlots(12);  // Three for each gate.
  return numberedSlots(layer.config()["use_bias"].flag(true) ? 3 : 2, 0, "cell/");
}

constexpr LayerKind kRecurrentLayers[] = {
    {"Bidirectional", lowerBidirectional},
    {"ConvLSTM1D ConvLSTM2D ConvLSTM3D", lowerRecurrent, convLstmSlots},
    {"CuDNNGRU CuDNNLSTM GRU LSTM SimpleRNN", lowerRecurrent, denseCellSlots},
    {"GRUCell LSTMCell PeepholeLSTMCell SimpleRNNCell", lowerCell, denseCellSlots},
    {"RNN", lowerRecurrent},
    {"StackedRNNCells", nullptr},
};

}  // namespace

std::span<const LayerKind> recurrentLayers() { return kRecurrentLayers; }

}  // namespace cellfuse::keras
