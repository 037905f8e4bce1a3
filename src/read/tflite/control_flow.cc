#include "read/tflite/control_flow.h"

#include <algorithm>

#include "ops/query.h"
#include "read/common/common_sizes.h"

namespace cellfuse::lite {
namespace {

void requireAlike(const Call& call, const Values& some, const Values& others) {
  const auto isAlike = [](const Value* a, const Value* b) {
    return a->dtype() == b->dtype() && a->type().kind == b->type().kind;
  };
  if (std::ranges::equal(some, others, isAlike)) return;
  call.malformed("its subgraphs do not agree in the number and types of their tensors");
}

Value* conditionFrom(const Call& call, Builder& b, const Values& values) {
  if (values.size() != 1 || !values[0]->type().isTensor() || values[0]->dtype() != DType::Bool)
    call.malformed("its condition is not one bool");
  return b.reshape(values[0], {});
}

}  // namespace

Values ControlFlow::runIf(Call& call) {
  Builder& b = call.b;
  if (call.inputs.empty()) call.malformed("it has no condition");
  Value* condition = conditionFrom(call, b, {call.input(0)});
  const Values arguments(call.inputs.begin() + 1, call.inputs.end());
  if (const std::optional<int64_t> known = constantInt(condition))
    return runSubgraph_(call, *known == 0, b.region(), arguments);

  std::unique_ptr<Region> then = b.newRegion();
  std::unique_ptr<Region> otherwise = b.newRegion();
  Variables ifTrueVariables = variables_;
  Values ifTrue = runSubgraph_(call, 0, *then, arguments);
  std::swap(ifTrueVariables, variables_);
  Values ifFalse = runSubgraph_(call, 1, *otherwise, arguments);
  requireAlike(call, ifTrue, ifFalse);

  std::erase_if(variables_,
                [&](const auto& entry) { return !ifTrueVariables.contains(entry.first); });
  std::vector<Variable*> changed;
  for (auto& [handle, variable] : variables_) {
    const Variable& other = ifTrueVariables[handle];
    variable.isFromLastCall |= other.isFromLastCall;
    if (variable.value == other.value) continue;
    changed.push_back(&variable);
    ifTrue.push_back(other.value);
    ifFalse.push_back(variable.value);
  }
  requireAlike(call, ifTrue, ifFalse);
  if (ifTrue.empty()) return {};
  then->setResults(ifTrue);
  otherwise->setResults(ifFalse);
  Values results = b.addIf(condition, std::move(then), std::move(otherwise))->results();
  for (size_t i = 0; i < results.size(); ++i)
    if (ifTrue[i] == ifFalse[i]) results[i] = ifTrue[i];
  for (size_t i = 0; i < changed.size(); ++i)
    changed[i]->value = results[results.size() - changed.size() + i];
  results.resize(results.size() - changed.size());
  return results;
}

// A loop's state: its tensors, then the variables that had a value before it.
Values ControlFlow::withVariables(Values tensors, const Variables& before) {
  for (const auto& entry : before) tensors.push_back(variables_.at(entry.first).value);
  return tensors;
}

Values ControlFlow::takeVariables(Values state, const Variables& before) {
  const size_t tensorCount = state.size() - before.size();
  variables_ = before;
  size_t position = tensorCount;
  for (auto& entry : variables_) entry.second.value = state[position++];
  state.resize(tensorCount);
  return state;
}

// Loop(no limit, condition(initial), initial...) { yield condition(next), next... }
// What the body hands on unchanged is not carried, so weights and handles stay constants.
Values ControlFlow::runWhile(Call& call) {
  Builder& b = call.b;
  const Values enters = runSubgraph_(call, 0, b.region(), call.inputs);
  Values operands{nullptr, conditionFrom(call, b, enters)};
  const Variables before = variables_;
  const Values initial = withVariables(call.inputs, before);

  // The types of what is carried, by position. The Builder folds the sizes that it is told, so
  // they must hold at every step.
  std::map<size_t, Type>& carried = carriedTypes_[&call.op];
  const Subgraph& step = model_.subgraphs[call.op.callees[1]];
  for (size_t i = 0; i < std::min({call.inputs.size(), step.inputs.size(), step.outputs.size()});
       ++i)
    if (step.inputs[i] != step.outputs[i] && !handleIn(initial[i]))
      carried.try_emplace(i, initial[i]->type());
  std::erase_if(carried, [&](const auto& entry) { return entry.first >= initial.size(); });
  for (auto& [position, type] : carried) widenState(type, initial[position]->type());

  std::unique_ptr<Region> body;
  for (bool widened = true; widened;) {
    body = b.newRegion();
    body->addArgument({DType::I64, Shape::scalar()});
    body->addArgument({DType::Bool, Shape::scalar()});
    Values arguments = initial;
    for (const auto& [position, type] : carried) arguments[position] = body->addArgument(type);
    Values next = runSubgraph_(call, 1, *body, takeVariables(arguments, before));
    const Values again = runSubgraph_(call, 0, *body, next);
    next = withVariables(next, before);
    requireAlike(call, arguments, next);

    widened = false;
    for (size_t i = 0; i < next.size(); ++i) {
      if (!carried.contains(i) && next[i] == initial[i]) continue;
      const auto [entry, isNew] = carried.try_emplace(i, initial[i]->type());
      widened |= widenState(entry->second, next[i]->type()) || isNew;
    }
    Builder inside(*body, b.loc());
    Values results{conditionFrom(call, inside, again)};
    for (const auto& entry : carried) results.push_back(next[entry.first]);
    body->setResults(results);
  }

  Values last = initial;
  if (carried.empty()) return takeVariables(last, before);
  for (const auto& entry : carried) operands.push_back(initial[entry.first]);
  const Node* loop =
      b.addWithBody(Op::Loop, operands, static_cast<int>(carried.size()), std::move(body));
  int result = 0;
  // A state that starts and goes on like an earlier one ends like it too.
  std::map<std::pair<int, int>, Value*> ends;
  for (const auto& [position, type] : carried) {
    last[position] = loop->result(result++);
    if (position < std::min(call.op.inputs.size(), step.outputs.size()))
      last[position] =
          ends.try_emplace({call.op.inputs[position], step.outputs[position]}, last[position])
              .first->second;
  }
  return takeVariables(last, before);
}

}  // namespace cellfuse::lite
