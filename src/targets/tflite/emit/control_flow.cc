#include <algorithm>

#include "ir/control_flow.h"
#include "ir/walk.h"
#include "targets/tflite/emit/emitter.h"

// A subgraph sees nothing of its caller, so what a region captures is passed to it.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// LiteRT computes most operators on constants and sizes once, and an IF crashes on such a result.
Id computed(Emitter& e, Id x) {
  if (!e.isFixed(x) || e.runtime() == Runtime::Micro) return x;
  return e.elementwise(e.type(x).dtype == DType::Bool ? LOGICAL_OR : MAXIMUM, {x, x});
}

Ids branch(Emitter& e, const Node& node) {
  Values captures = capturesOf(node.region(0));
  for (Value* value : capturesOf(node.region(1)))
    if (std::ranges::count(captures, value) == 0) captures.push_back(value);
  Attributes options;
  for (const int i : {0, 1}) {
    const std::string role = i == 0 ? "then" : "else";
    Emitter inner(e, role);
    for (const Value* value : captures) inner.bind(value, inner.addInput(value->type()));
    inner.emit(node.region(i).nodes());
    for (const Value* result : node.region(i).results())
      inner.addOutput(computed(inner, inner(result)));
    options.set(role, inner.index());
  }
  Ids inputs{e(node.operand(0))};
  for (const Value* value : captures) inputs.push_back(e(value));
  std::vector<Type> types;
  for (const Value* result : node.results()) types.push_back(result->type());
  return e.addMany(IF, inputs, types, options);
}

// LiteRT fails on a state that grows from no elements along an axis to one, unless the body's sizes
// depend on data. Reshaping to sizes that mention the step number makes them seem to.
Id nextOf(Emitter& body, const Carried& state) {
  const Id next = body(state.next);
  if (!state.initial->shape().elementCount().is(0) || state.argument->shape().constant())
    return next;
  const Id nothing = body.elementwise(MUL, {0, body.scalar(DType::I32, 0)});
  return body.add(RESHAPE, {next, body.elementwise(ADD, {body.shapeOf(next), nothing})},
                  body.type(next));
}

// WHILE carries the step number, the states, then the condition, the trip count and the captures.
Ids loop(Emitter& e, const Node& node) {
  const LoopView view(node);
  CF_ASSERT(view.outputs.empty());
  const Values captures = capturesOf(view.body);
  const Type counter{DType::I32, Shape::scalar()};
  const Type flag{DType::Bool, Shape::scalar()};
  Ids inputs{e.scalar(DType::I32, 0)};
  std::vector<Type> types{counter};
  const auto carry = [&](Id initial, const Type& type) {
    inputs.push_back(initial);
    types.push_back(type);
    return static_cast<Id>(inputs.size()) - 1;
  };
  for (const Carried& state : view.states) carry(e(state.initial), state.argument->type());
  const Id condition =
      view.initialCondition ? carry(e.reshape(e(view.initialCondition), {}), flag) : kAbsent;
  const auto firstInvariant = static_cast<Id>(inputs.size());
  const Id limit = view.tripCount ? e.reshape(e.saturated(e(view.tripCount)), {})
                                  : e.scalar(DType::I32, INT32_MAX);
  const Id count = e.slot(limit).data ? kAbsent : carry(limit, counter);
  const auto firstCapture = static_cast<Id>(inputs.size());
  for (const Value* value : captures) carry(e(value), value->type());

  // In both subgraphs an input's id is its position.
  Emitter test(e, "cond");
  for (const Type& type : types) test.addInput(type);
  Id goesOn = test.elementwise(
      LESS, {0, count == kAbsent ? test.constant(*e.slot(limit).data) : count}, DType::Bool);
  if (condition != kAbsent) goesOn = test.elementwise(LOGICAL_AND, {goesOn, condition});
  test.addOutput(goesOn);

  Emitter body(e, "body");
  for (const Type& type : types) body.addInput(type);
  body.markNonNegative(0);
  body.bind(view.iteration, body.cast(0, DType::I64));
  body.bind(view.conditionArgument,
            body.reshape(body.scalar(DType::Bool, 1), view.conditionArgument->shape().dims()));
  for (Id i = 0; i < std::ssize(view.states); ++i) body.bind(view.states[i].argument, i + 1);
  for (Id i = 0; i < std::ssize(captures); ++i) body.bind(captures[i], firstCapture + i);
  body.emit(view.body.nodes());
  body.addOutput(body.elementwise(ADD, {0, body.scalar(DType::I32, 1)}));
  for (const Carried& state : view.states) body.addOutput(nextOf(body, state), true);
  if (condition != kAbsent) body.addOutput(body.reshape(body(view.nextCondition), {}), true);
  for (Id i = firstInvariant; i < std::ssize(inputs); ++i) body.addOutput(i, true);

  const Ids results =
      e.addMany(WHILE, inputs, types, {{"cond", test.index()}, {"body", body.index()}});
  return {results.begin() + 1, results.begin() + 1 + std::ssize(view.states)};
}

}  // namespace

Ids emitControlFlow(Emitter& e, const Node& node) {
  return node.is(Op::If) ? branch(e, node) : node.is(Op::Loop) ? loop(e, node) : Ids();
}

}  // namespace cellfuse::tflite_writer
