#include <algorithm>

#include "ir/indexing.h"
#include "read/cntk/importer.h"
#include "read/cntk/ops/lowering.h"

namespace cellfuse::cntk {
namespace {

/// A delay of n steps takes n states.
constexpr int64_t kLongestDelay = 256;

bool isDelayed(const Variable* variable) { return variable->producer->isDelay(); }

/// A file declares the shape of a variable on each cycle, because CNTK loads it as a placeholder.
bool hasDeclaredShape(const Variable* variable) { return variable->declared.shape.has_value(); }

class Recurrence {
 public:
  Recurrence(Builder& b, const Functions& cycle, FlowMap& flows)
      : b_(b), cycle_(cycle), flows_(flows) {
    for (const Function* function : cycle) {
      if (function->isDelay()) delays_.push_back(function);
      for (Variable* result : function->results)
        if (!flows.contains(result)) results_.push_back(result);
    }
    inside_.insert(results_.begin(), results_.end());
  }

  void lower(const VariableSet& wanted) {
    readDelays();
    b_.setLoc(name_);
    findSequences();
    const FlowMap shapes = inferShapes();

    std::unique_ptr<Region> body = b_.newRegion();
    FlowMap step;
    Values initials;
    std::vector<Values> queues;  // Of each delay, the oldest state first.
    for (const Function* delay : delays_) {
      Value* initial = initialState(*delay, shapes.at(delay->results.front()));
      Values& queue = queues.emplace_back();
      for (int64_t i = 0; i < offsetOf(*delay); ++i)
        queue.push_back(body->addArgument(initials.emplace_back(initial)->type()));
      step[delay->results.front()] = {queue.front(), kBatch};
    }
    Values sequences;
    for (const Variable* variable : sequences_) {
      sequences.push_back(inStepOrder(spreadLike(b_, flows_.at(variable), layout_).value));
      step[variable] = addElement(*body, flows_.at(variable));
    }
    Value* isReal = nullptr;
    if (layout_.lengths) {
      sequences.push_back(
          inStepOrder(b_.add(Op::LengthMask, {layout_.lengths, b_.sizeOf(layout_.value, 0)})));
      isReal = addStep(*body, DType::Bool, {}).value;
    }
    Builder inner(*body, name_);
    lowerStep(inner, isDelayed, step);

    Values yielded;
    for (size_t i = 0; i < delays_.size(); ++i) {
      const Flow& state = step.at(delays_[i]->results.front());
      const Flow next = flowOf(delays_[i]->operand(0), step);
      yielded.insert(yielded.end(), queues[i].begin() + 1, queues[i].end());
      yielded.push_back(shapedLike(inner, next, state));
    }
    Variables stacked = results_;
    std::erase_if(stacked, [&](const Variable* result) { return !wanted.contains(result); });
    for (const Variable* result : stacked) yielded.push_back(step.at(result).value);
    if (isReal) skipPadding(inner, isReal, initials.size(), yielded);
    body->setResults(yielded);
    const Node* scan = b_.addScan(initials, sequences, std::move(body));
    for (size_t i = 0; i < stacked.size(); ++i)
      flows_[stacked[i]] = layout_.with(inStepOrder(scan->results()[initials.size() + i]));
  }

 private:
  static int64_t offsetOf(const Function& delay) {
    return delay.attributes["offset"].integer().value_or(0);
  }

  void readDelays() {
    if (delays_.empty()) cycleWithoutDelay(*cycle_.front());
    looksBack_ = delays_.front()->op == Primitive::PastValue;
    for (const Function* delay : delays_) {
      const Call call{b_, *delay};
      if (delay->inputs.size() != 2 || offsetOf(*delay) < 1)
        call.malformed("it needs two operands and an offset of 1 or more");
      if (delay->op != delays_.front()->op)
        call.malformed("its recurrence looks both back and ahead");
      if (inside_.contains(delay->operand(1)))
        call.unsupported("its initial state is computed in its own recurrence");
      if (offsetOf(*delay) > 1 && flows_.at(delay->operand(1)).isSequence())
        call.unsupported("the offset is above 1, and the initial state is a sequence");
      if (offsetOf(*delay) > kLongestDelay)
        reject(Reason::Limit, delay->location(),
               "a recurrence looks {} steps far, and {} is the limit", offsetOf(*delay),
               kLongestDelay);
    }
    // The layer goes by the name of what computes its state.
    const Function* step = delays_.front()->operand(0)->producer;
    if (!step) step = delays_.front();
    name_ = (step->block ? step->block : step)->label();
  }

  [[noreturn]] static void cycleWithoutDelay(const Function& function) {
    malformedAt(function.location(),
                "the function depends on itself with no PastValue or FutureValue between");
  }

  void findSequences() {
    VariableSet seen;
    for (const Function* function : cycle_) {
      for (size_t i = 0; i < (function->isDelay() ? 1 : function->inputs.size()); ++i) {
        Variable* variable = function->operand(i);
        if (inside_.contains(variable) || !flows_.at(variable).isSequence()) continue;
        if (seen.insert(variable).second) sequences_.push_back(variable);
        // What is being reconciled may have an axis of its own, of one step.
        const bool isForeign = function->op == Primitive::ReconcileDynamicAxis && i == 0;
        if (!layout_.value && !isForeign) layout_ = flows_.at(variable);
      }
    }
    if (sequences_.empty())
      reject(Reason::UnsupportedFeature, name_,
             "the recurrence reads no sequence, so nothing sets its number of steps");
    if (!layout_.value) layout_ = flows_.at(sequences_.front());
  }

  Value* inStepOrder(Value* sequence) { return looksBack_ ? sequence : b_.flip(sequence, 0); }

  /// Past a row's end the states stay as they are, and the outputs are zero.
  static void skipPadding(Builder& b, Value* isReal, size_t stateCount, Values& yielded) {
    for (size_t i = 0; i < yielded.size(); ++i) {
      Value* otherwise =
          i < stateCount ? b.region().arguments()[i] : b.scalar(yielded[i]->dtype(), 0);
      Value* rows = b.unsqueeze(isReal, countingFrom(1, yielded[i]->rank() - 1));
      yielded[i] = b.add(Op::Where, {rows, yielded[i], otherwise});
    }
  }

  Flow addStep(Region& body, DType dtype, Dims dims) const {
    dims.insert(dims.begin(), layout_.value->shape()[1]);
    return {body.addArgument({dtype, dims}), kBatch};
  }

  Flow addElement(Region& body, const Flow& sequence) const {
    return addStep(body, sequence.value->dtype(), sequence.staticDims());
  }

  const Flow& flowOf(const Variable* variable, const FlowMap& step) const {
    const auto found = step.find(variable);
    return found != step.end() ? found->second : flows_.at(variable);
  }

  /// Computes one step from the variables that `isCut` accepts, which `step` holds.
  void lowerStep(Builder& b, bool (*isCut)(const Variable*), FlowMap& step) const {
    const auto isGiven = [&](const Variable* v) { return !inside_.contains(v) || isCut(v); };
    for (const Group& group : schedule(results_, isGiven)) {
      const Function& function = *group.functions.front();
      if (group.isCycle && isCut == isDelayed) cycleWithoutDelay(function);
      if (group.isCycle)
        malformedAt(function.location(),
                    "the file gives no shape for the state of this recurrence");
      Flows operands;
      for (const Variable* input : function.inputs) operands.push_back(flowOf(input->source, step));
      const Flows results =
          function.isDelay()
              ? operands
              : cntk::lower({.b = b, .function = function, .operands = operands, .isStep = true});
      for (size_t i = 0; i < function.results.size(); ++i) {
        if (results[i].dynamicRank != kBatch)
          reject(Reason::UnsupportedFeature, function.location(),
                 "{} changes the dynamic axes inside a recurrence", function.opName);
        step.emplace(function.results[i], results[i]);
      }
    }
  }

  /// Runs through a step that is thrown away, since the states' shapes come from the step itself.
  FlowMap inferShapes() {
    scratch_ = b_.newRegion();
    FlowMap step;
    for (const Variable* variable : sequences_)
      step[variable] = addElement(*scratch_, flows_.at(variable));
    for (const Variable* result : results_) {
      if (!hasDeclaredShape(result)) continue;
      Dims dims;
      for (const int64_t size : *result->declared.shape)
        dims.push_back(size == kOpenSize ? Dim() : Dim(size));
      const DType dtype = result->declared.dtype;
      step[result] =
          addStep(*scratch_, dtype == DType::Unknown ? layout_.value->dtype() : dtype, dims);
    }
    Builder b(*scratch_, name_);
    lowerStep(b, hasDeclaredShape, step);
    return step;
  }

  Value* initialState(const Function& delay, const Flow& state) {
    const std::optional<Ints> shape = Shape(state.staticDims()).constant();
    if (!shape)
      reject(Reason::UnsupportedFeature, delay.location(), "the state, {}, has a free size",
             state.value->shape().str());
    Flow initial = boundaryState(b_, flows_.at(delay.operand(1)), looksBack_);
    initial.value = b_.cast(initial.value, state.value->dtype());
    const int rank = std::max(initial.staticRank(), state.staticRank());
    Values sizes{b_.sizeOf(layout_.value, 1)};
    sizes.insert(sizes.end(), rank - state.staticRank(), b_.intScalar(1));
    for (const int64_t size : *shape) sizes.push_back(b_.intScalar(size));
    Value* value = withStaticRank(b_, initial, rank);
    value = initial.dynamicRank == kBatch ? spread(b_, value, sizes)
                                          : b_.add(Op::Expand, {value, b_.shapeFrom(sizes)});
    if (value->rank() < 0)
      malformedAt(delay.location(), "the initial state {} does not fit {}",
                  initial.value->shape().str(), state.value->shape().str());
    return value;
  }

  static Value* shapedLike(Builder& b, const Flow& next, const Flow& state) {
    Value* value = b.cast(withStaticRank(b, next, state.staticRank()), state.value->dtype());
    const Shape wanted = state.staticDims();
    if (next.dynamicRank == kBatch && Shape(next.with(value).staticDims()).sameAs(wanted))
      return value;
    reject(Reason::UnsupportedFeature, b.loc(), "a state of shape {} becomes one of {}",
           wanted.str(), Shape(next.staticDims()).str());
  }

  Builder& b_;
  const Functions& cycle_;
  FlowMap& flows_;
  Functions delays_;
  Variables results_;
  VariableSet inside_;
  /// What the cycle reads step by step, and the one whose dynamic axes it has.
  Variables sequences_;
  Flow layout_;
  bool looksBack_ = true;
  Location name_;
  std::unique_ptr<Region> scratch_;
};

}  // namespace

void lowerRecurrence(Builder& b, const Functions& cycle, const VariableSet& wanted,
                     FlowMap& flows) {
  Recurrence(b, cycle, flows).lower(wanted);
}

}  // namespace cellfuse::cntk
