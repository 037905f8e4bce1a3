#include "rewrite/loop_rebuilder.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/query.h"

namespace cellfuse {
namespace {

detail::NewBody newBody(const Builder& outer, const Location& loc) {
  std::unique_ptr<Region> region = outer.newRegion();
  Builder body(*region, loc);
  return {std::move(region), std::move(body)};
}

}  // namespace

void LazyCopier::bindArgument(Value* argument) { CF_ASSERT(map_.contains(argument)); }

void LazyCopier::require(Value* value) {
  if (value->isArgument() && value->region() == &source_ && !map_.contains(value))
    bindArgument(value);
}

Value* LazyCopier::copy(Value* old) {
  const auto isBound = [&](const Value* value) { return map_.contains(value); };
  for (const Node* node : nodesBehind({old}, source_, isBound)) {
    for (Value* input : inputsOf(*node)) require(input);
    const Values before = map_(node->results());
    target_.clone(*node, map_);
    for (const Value* result : node->results())
      if (before[result->index()] != result) bind(result, before[result->index()]);
  }
  require(old);
  return map_(old);
}

std::vector<Carried> statesOf(const Node& loop) {
  return loop.is(Op::Loop) ? LoopView(loop).states : ScanView(loop).states;
}

LoopRebuilder::LoopRebuilder(Builder& outer, const Node& source, Op op)
    : NewBody(newBody(outer, source.loc())),
      LazyCopier(source.region(), body),
      outer_(outer),
      source_(source),
      op_(op),
      sourceStates_(statesOf(source)) {
  if (op == Op::Loop) {
    region->addArgument({DType::I64, Shape::scalar()});
    region->addArgument({DType::Bool, Shape::scalar()});
  }
  if (source.is(Op::Loop)) {
    if (op == Op::Loop) bind(source.region().argument(0), iteration());
    bind(source.region().argument(1), outer.scalar(DType::Bool, 1));
  }
}

Value* LoopRebuilder::addState(Value* initial, const Type& type) {
  const int index = static_cast<int>(states_.size()) + (op_ == Op::Loop ? 2 : 0);
  return states_.emplace_back(State{initial, region->insertArgument(index, type)}).argument;
}

size_t LoopRebuilder::indexOf(const Value* argument) const {
  const auto state = std::ranges::find(states_, argument, &State::argument);
  CF_ASSERT(state != states_.end());
  return state - states_.begin();
}

void LoopRebuilder::setNext(const Value* argument, Value* next) {
  states_[indexOf(argument)].next = next;
}

Value* LoopRebuilder::addInput(Value* sequence) {
  sequences_.push_back(sequence);
  const Dims& dims = sequence->shape().dims();
  return region->addArgument(
      {sequence->dtype(), dims.empty() ? Shape() : Dims(dims.begin() + 1, dims.end())});
}

void LoopRebuilder::setTripCount(Value* count) { tripCount_ = count; }

Value* LoopRebuilder::keptState(size_t index) {
  if (const auto found = kept_.find(index); found != kept_.end()) return found->second;
  const Carried& state = sourceStates_[index];
  Value* argument = addState(state.initial, state.argument->type());
  argument->name = state.argument->name;
  states_.back().sourceNext = state.next;
  return kept_[index] = argument;
}

void LoopRebuilder::bindArgument(Value* argument) {
  const auto state = std::ranges::find(sourceStates_, argument, &Carried::argument);
  if (state != sourceStates_.end()) {
    bind(argument, keptState(state - sourceStates_.begin()));
    return;
  }
  CF_ASSERT(source_.is(Op::Scan) && op_ == Op::Scan);
  bind(argument, addInput(source_.operand(argument->index())));
}

LoopRebuilder::Ticket LoopRebuilder::askForLast(const Value* argument) {
  requests_.push_back({false, indexOf(argument)});
  return requests_.size() - 1;
}

LoopRebuilder::Ticket LoopRebuilder::askForStack(Value* element) {
  const size_t index = std::ranges::find(elements_, element) - elements_.begin();
  if (index == elements_.size()) elements_.push_back(element);
  requests_.push_back({true, index});
  return requests_.size() - 1;
}

LoopRebuilder::Ticket LoopRebuilder::askFor(const Value* result) {
  if (result->index() < std::ssize(sourceStates_)) return askForLast(keptState(result->index()));
  const int skipped = source_.is(Op::Loop) ? 1 : 0;
  return askForStack(copy(source_.region().results()[result->index() + skipped]));
}

Node* LoopRebuilder::emit() {
  Values operands;
  Values yielded;
  if (op_ == Op::Loop && tripCount_) {
    operands = {tripCount_, nullptr};
    yielded = {region->argument(1)};
  } else if (op_ == Op::Loop) {
    operands = {source_.operand(0), source_.operand(1)};
    yielded = {copy(source_.region().results().front())};
  }
  // NOLINTNEXTLINE(modernize-loop-convert): copying may add states.
  for (size_t i = 0; i < states_.size(); ++i) {
    operands.push_back(states_[i].initial);
    yielded.push_back(states_[i].next ? states_[i].next : copy(states_[i].sourceNext));
  }
  yielded.insert(yielded.end(), elements_.begin(), elements_.end());
  region->setResults(yielded);
  if (op_ == Op::Loop)
    return outer_.addWithBody(Op::Loop, operands, static_cast<int>(yielded.size()) - 1,
                              std::move(region));
  // Something must say how many steps there are.
  if (sequences_.empty()) addInput(source_.operands().back());
  return outer_.addScan(operands, sequences_, std::move(region));
}

Values LoopRebuilder::finish() {
  if (requests_.empty()) return {};
  Node* loop = emit();
  loop->setLoc(source_.loc());
  loop->remark = source_.remark;
  Values results;
  for (const Request& request : requests_)
    results.push_back(loop->results()[request.index + (request.isStack ? states_.size() : 0)]);
  return results;
}

Values LoopRebuilder::finishAndReplace(Patch& patch, const Values& handled) {
  std::vector<std::pair<Value*, Ticket>> tickets;
  for (Value* result : source_.results())
    if (result->isUsed() && std::ranges::find(handled, result) == handled.end())
      tickets.emplace_back(result, askFor(result));
  Values results = finish();
  for (const auto& [old, ticket] : tickets) patch.replace(old, results[ticket]);
  return results;
}

}  // namespace cellfuse
