#include <algorithm>
#include <cmath>

#include "ir/cell.h"
#include "ir/control_flow.h"
#include "ops/views.h"
#include "stream/planner.h"

namespace cellfuse::stream {
namespace {

using Operands = Recurrence::Operands;

// bool[T,B]: the steps that are real, and that `mask` lets through. x is [T,B,...].
Value* maskOf(Builder& b, Value* x, Value* mask, Value* isReal) {
  if (!isReal) return mask;
  Value* steps = b.squeeze(isReal, {2});
  return mask ? b.add(Op::And, {mask, steps})
              : b.add(Op::Expand, {steps, b.shapeFrom({b.intScalar(1), b.sizeOf(x, 1)})});
}

// What a cell last put out is its state, so a cf.Hold behind it needs no state of its own.
const Node* holdBehind(const Node& node, const Cell& cell) {
  const auto isZero = [](const Value* value) { return !value || isZeros(value); };
  for (const auto& [user, operand] : node.result()->uses()) {
    if (!user->is(Op::Hold) || operand != 0 || user->parent() != node.parent()) continue;
    const op::Masked hold(*user);
    if (hold.mask() == cell.mask &&
        (hold.firstState() == cell.h0 || (isZero(hold.firstState()) && isZero(cell.h0))))
      return user;
  }
  return nullptr;
}

// A last state tells whether each row has had a step, if that matters.
Values runCell(Builder& b, Cell cell, bool holds, const Operands& operands) {
  const size_t count = cell.resultCount() - 1;
  cell.spec.zeroWhenEmpty = false;
  cell.x = operands.sequences[0];
  cell.mask = maskOf(b, cell.x, operands.sequences[1], operands.isReal);
  cell.h0 = operands.states[0];
  cell.c0 = count > 1 ? operands.states[1] : nullptr;
  Values results = b.cell(cell)->results();
  if (holds) results.insert(results.begin() + 1, b.add(Op::Hold, {results[0], cell.mask, cell.h0}));
  if (operands.states.size() > count) {
    const Term rows(b, b.transpose(b.cast(cell.mask, DType::F32), {1, 0}));
    results.push_back(rows.reduce(Op::ReduceMax, {1}).apply(Op::Max, operands.states.back()));
  }
  return results;
}

Values runScan(Builder& b, const Node& node, const Operands& operands) {
  const ScanView scan(node);
  ValueMap map;
  const Values captures = capturesOf(scan.body);
  for (size_t i = 0; i < captures.size(); ++i) map.set(captures[i], operands.others[i]);
  std::unique_ptr<Region> body = b.newRegion();
  for (const Value* argument : scan.body.arguments())
    map.set(argument, body->addArgument(argument->type()));
  Builder step(*body, node.loc());
  Values results = step.inlineRegion(scan.body, map);
  Values sequences = operands.sequences;
  if (operands.isReal) {
    sequences.push_back(b.reshape(operands.isReal, {-1}));
    const Term isReal(step, body->addArgument({DType::Bool, Shape::scalar()}));
    for (int i = 0; i < std::ssize(scan.states); ++i)
      results[i] = where(isReal, results[i], body->argument(i));
  }
  body->setResults(results);
  Node* copy = b.addScan(operands.states, sequences, std::move(body));
  copy->remark = node.remark;
  results = copy->results();
  std::ranges::rotate(results, results.begin() + std::ssize(scan.states));
  return results;
}

}  // namespace

// The operands from `first` up to `end` are walked along axis 0.
Result<Signals> Planner::sequencesOf(const Node& node, const Signals& operands, int first,
                                     int end) {
  const Signal* leader = nullptr;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Signal* operand = operands[i];
    if (i < first || i >= end) {
      CF_TRY(requireWhole(node, i, operand));
    } else if (operand && operand->is(Kind::Steps)) {
      if (!leader) leader = operand;
      if (operand->place.axis != 0 || operand->place.isMerged() ||
          operand->timing.rate != leader->timing.rate)
        return mixesSteps(node);
    }
  }
  Signals sequences(operands.begin() + first, operands.begin() + end);
  for (int i = first; i < end; ++i) {
    if (!operands[i] || operands[i]->is(Kind::Steps)) continue;
    CF_ASSIGN(sequences[i - first], adopt(node, node.operand(i), 0, *leader));
  }
  return sequences;
}

Result<Recurrence::State> Planner::stateLike(const Node& node, const Type& type, const Value* like,
                                             const Signal* first) const {
  if (first && first->readyAt > 1)
    return refuse(Reason::LooksAhead, node.loc(), "it starts from what {} gives at a later step",
                  first->cause->loc());
  CF_ASSIGN(const StateType state, plan_.sizes.stateType(node.loc(), type, like));
  return Recurrence::State{state, first};
}

Status Planner::visitCell(const Node& node, const Signals& operands) {
  const Cell cell = Cell::of(node);
  if (cell.spec.reverse) return runsBackwards(node);
  const Node* hold = cell.mask ? holdBehind(node, cell) : nullptr;
  Recurrence layer{.outputs = std::vector<const Value*>(hold ? 2 : 1, node.result()),
                   .givesFinalStates = node.result(1)->isUsed() || node.results().back()->isUsed()};
  CF_ASSIGN(layer.sequences, sequencesOf(node, operands, 0, 2));
  for (int i = 1; i < node.resultCount(); ++i) {
    CF_ASSIGN(const Recurrence::State state,
              stateLike(node, node.result(i)->type(), node.result(i), operands[Cell::kH0 + i - 1]));
    layer.states.push_back(state);
  }
  const bool zeroesEmptyRows =
      cell.spec.zeroWhenEmpty && cell.mask && (cell.h0 || cell.c0) && layer.givesFinalStates;
  if (zeroesEmptyRows) {
    const Type rows{DType::F32, Dims{node.result(1)->shape()[0], 1}};
    CF_ASSIGN(const Recurrence::State state, stateLike(node, rows, node.result(1), nullptr));
    layer.states.push_back(state);
  }
  layer.run = [=](Builder& b, const Operands& given) { return runCell(b, cell, hold, given); };

  const Signals results = network_.recurrent(layer);
  bind(node.result(), results[0]);
  if (hold) bind(hold->result(), results[1]);
  const auto unlessEmpty = [](Work& work, const Values& values) -> Values {
    return {Term(work.b, values[0]).keptWhere(work.b.cast(values[1], DType::Bool), 0.0)};
  };
  for (int i = 1; i < node.resultCount() && layer.givesFinalStates; ++i) {
    const Signal* last = results[layer.outputs.size() + i - 1];
    bind(node.result(i),
         zeroesEmptyRows ? network_.whole({last, results.back()}, 1, unlessEmpty).front() : last);
  }
  plan_.recurrences.push_back(&node);
  return ok();
}

Status Planner::visitScan(const Node& node, const Signals& operands) {
  const ScanView scan(node);
  Recurrence layer{.others = {operands.begin() + node.operandCount(), operands.end()}};
  CF_ASSIGN(layer.sequences, sequencesOf(node, operands, stateCountOf(node), node.operandCount()));
  for (const Carried& carried : scan.states) {
    // Inference loses the batch size where two inputs each name it in their own way.
    Type type = carried.argument->type();
    Dims dims = type.shape.dims();
    for (int axis = 0; axis < type.shape.rank(); ++axis)
      if (!plan_.sizes.has(dims[axis]) && !carried.initial->shape()[axis].isConstant() &&
          carried.next->shape()[axis].evaluate([](const std::string&) { return 7; }) == 7)
        dims[axis] = carried.initial->shape()[axis];
    if (type.shape.hasRank()) type.shape = dims;
    CF_ASSIGN(const Recurrence::State state,
              stateLike(node, type, carried.last, operands[carried.last->index()]));
    layer.states.push_back(state);
    layer.givesFinalStates |= carried.last->isUsed();
  }
  for (const Stacked& output : scan.outputs) {
    if (output.sequence->rank() < 1) return mixesSteps(node);
    layer.outputs.push_back(output.sequence);
  }
  layer.run = [&node](Builder& b, const Operands& given) { return runScan(b, node, given); };

  const Signals results = network_.recurrent(layer);
  auto result = results.begin();
  for (const Stacked& output : scan.outputs) bind(output.sequence, *result++);
  for (size_t i = 0; result != results.end(); ++i) bind(scan.states[i].last, *result++);
  plan_.recurrences.push_back(&node);
  return ok();
}

Status Planner::visitHold(const Node& node, const Signals& operands) {
  const Shape& shape = node.result()->shape();
  Recurrence layer{.outputs = {node.result()}, .masksCheaply = true};
  CF_ASSIGN(layer.sequences, sequencesOf(node, operands, 0, 2));
  CF_ASSIGN(const Recurrence::State state,
            stateLike(node, {node.result()->dtype(), Dims{shape[1], shape[2]}}, nullptr,
                      signalOf(op::Masked(node).firstState())));
  layer.states = {state};
  layer.run = [](Builder& b, const Operands& given) -> Values {
    Value* y = given.sequences[0];
    Value* held =
        b.add(Op::Hold, {y, maskOf(b, y, given.sequences[1], given.isReal), given.states[0]});
    return {held, b.pick(held, 0, -1)};
  };
  bindResults(node, network_.recurrent(layer));
  return ok();
}

Status Planner::visitCumSum(const Node& node, const Signal* x) {
  const int axis = x->place.axis;
  if (!constantInt(node.operand(1))) return mixesSteps(node);
  if (op::Cumulative(node).isReversed()) return runsBackwards(node);
  CF_ASSIGN(const StateType type, typeOfSteps(plan_.sizes, node.loc(), *x, 1));
  const auto run = [=, &node](Builder& b, const Operands& given) -> Values {
    Term steps(b, given.sequences[0]);
    if (given.isReal) steps = steps.keptWhere(given.isReal, 0.0);
    const Term before(b, given.states[0]);
    if (steps->shape()[axis].is(1) && !op::Cumulative(node).isExclusive())
      return Values(2, before + steps);
    Value* total = before + steps.reduce(Op::ReduceSum, {axis});
    return {steps.apply(Op::CumSum, b.intScalar(axis), node.attrs()) + before, total};
  };
  bindResults(node, network_.recurrent({.sequences = {x},
                                        .states = {{type}},
                                        .outputs = {node.result()},
                                        .axis = axis,
                                        .run = run,
                                        .masksCheaply = true}));
  return ok();
}

Status Planner::visitReduction(const Node& node, const Signal* x) {
  using enum Op;
  const bool isPool = !isReduction(node.op());
  const bool isMean = node.is(ReduceMean) || node.is(GlobalAveragePool);
  const Op op = isMean ? ReduceSum : isPool ? ReduceMax : node.op();
  const std::optional<Ints> axes =
      isPool ? countingFrom(2, x->type.shape.rank() - 2) : op::Reduce(node).axes();
  const DType dtype = x->type.dtype;
  if (!axes || (op != ReduceSum && op != ReduceMax && op != ReduceMin) ||
      (isMean && !isFloat(dtype)))
    return refuse(Reason::LooksAhead, node.loc(), "{} works on all steps of the sequence at once",
                  node.opName());
  const bool keepsAxes = isPool || op::Reduce(node).keepsAxes();
  const DType stored = dtype == DType::Bool ? DType::F32 : dtype;
  // Masked layers ask whether a row has had a valid step, for which 0 is low enough.
  const double neutral = op == ReduceSum                ? 0
                         : isZeroOrOne(node.operand(0)) ? (op == ReduceMin ? 1 : 0)
                                                        : (op == ReduceMin ? HUGE_VAL : -HUGE_VAL);
  const Signal* first = constant(Tensor::scalar(DType::F64, neutral).cast(stored));
  CF_ASSIGN(const Recurrence::State total,
            stateLike(node, {stored, node.result()->shape()}, node.result(), first));
  Recurrence sum{.sequences = {x},
                 .others = {first},
                 .states = {total},
                 .masksCheaply = true,
                 .givesFinalStates = true};
  if (isMean) sum.states.push_back(total);
  sum.run = [=, axes = *axes](Builder& b, const Operands& given) {
    const Op join = op == ReduceSum ? Add : op == ReduceMax ? Max : Min;
    const Term steps = Term(b, given.sequences[0]).cast(stored);
    Values next;
    for (Term terms : {steps, steps.with(isMean ? b.fill(b.shapeOf(steps), stored, 1) : nullptr)}) {
      if (next.size() == given.states.size()) break;
      if (given.isReal) terms = terms.keptWhere(given.isReal, given.others[0]);
      next.push_back(terms.reduce(op, axes, keepsAxes).apply(join, given.states[next.size()]));
    }
    return next;
  };
  const auto finish = [=](Work& work, const Values& totals) -> Values {
    const Term all(work.b, totals[0]);
    return {(isMean ? all / totals[1] : all).cast(dtype)};
  };
  bindResults(node, network_.whole(network_.recurrent(sum), 1, finish));
  return ok();
}

}  // namespace cellfuse::stream
