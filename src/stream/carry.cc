#include "stream/carry.h"

#include "ir/cell.h"
#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/views.h"

namespace cellfuse::stream {
namespace {

// A copy of `node` in front of it, whose result can be worked on before it replaces the node's.
Value* copyOf(Builder& b, const Node& node) {
  return b.add(node.op(), node.operands(), node.attrs());
}

}  // namespace

void Carrier::cell(Node& node, const std::vector<Type>& types) {
  Builder b(node);
  const Cell source = Cell::of(node);
  Cell cell = source;
  cell.spec.zeroWhenEmpty = false;
  std::vector<States::State> states;
  for (size_t i = 0; i < types.size(); ++i) {
    Value*& initial = i == 0 ? cell.h0 : cell.c0;
    initial = states.emplace_back(states_.add(b, types[i], initial)).value;
  }
  Values results = b.cell(cell)->results();
  for (size_t i = 0; i < states.size(); ++i) states_.setNext(states[i], results[i + 1]);
  cells_[results[0]] = {source.h0, cell.mask};

  const bool areStatesUsed = node.result(1)->isUsed() || node.results().back()->isUsed();
  if (source.spec.zeroWhenEmpty && cell.mask && (source.h0 || source.c0) && areStatesUsed) {
    const States::State seen = states_.add(b, {DType::F32, Dims{types[0].shape[0], 1}});
    Value* rows = b.transpose(b.cast(cell.mask, DType::F32), {1, 0});
    Value* any = b.add(Op::Max, {seen.value, b.add(Op::ReduceMax, {rows, b.ints({1})})});
    states_.setNext(seen, any);
    for (size_t i = 1; i < results.size(); ++i)
      results[i] =
          b.add(Op::Where, {b.cast(any, DType::Bool), results[i], b.scalar(cell.x->dtype(), 0)});
  }
  for (Value* result : node.results()) result->replaceAllUsesWith(results[result->index()]);
}

void Carrier::scan(Node& node, const std::vector<Type>& types) {
  Builder b(node);
  for (int i = 0; i < std::ssize(types); ++i) {
    const States::State state = states_.add(b, types[i], node.operand(i));
    node.setOperand(i, state.value);
    states_.setNext(state, node.result(i));
  }
}

void Carrier::hold(Node& node, const Type& type) {
  Builder b(node);
  Value* y = node.operand(0);
  Value* first = op::Masked(node).firstState();
  // What a cell last put out is its state.
  const auto cell = cells_.find(y);
  const auto isZero = [](const Value* value) { return !value || isZeros(value); };
  if (cell != cells_.end() && cell->second.mask == node.operand(1) &&
      (cell->second.start == first || (isZero(cell->second.start) && isZero(first)))) {
    node.setOperands({y, node.operand(1), Cell::of(*y->producer()).h0});
    return;
  }
  const States::State state = states_.add(b, type, first);
  Value* held = b.add(Op::Hold, {y, node.operand(1), state.value});
  states_.setNext(state, b.pick(held, 0, -1));
  node.result()->replaceAllUsesWith(held);
}

void Carrier::runningSum(Node& node, int axis, const Type& type) {
  Builder b(node);
  const States::State state = states_.add(b, type);
  Value* total = b.add(Op::ReduceSum, {node.operand(0), b.ints({axis})});
  states_.setNext(state, b.add(Op::Add, {state.value, total}));
  node.result()->replaceAllUsesWith(b.add(Op::Add, {copyOf(b, node), state.value}));
}

void Carrier::tally(Node& node, const Type& type) {
  Builder b(node);
  const DType stored = type.dtype == DType::Bool ? DType::F32 : type.dtype;
  const Op join = node.is(Op::ReduceSum) ? Op::Add : node.is(Op::ReduceMax) ? Op::Max : Op::Min;
  const States::State state =
      states_.add(b, {stored, type.shape}, b.scalar(stored, join == Op::Min ? 1 : 0));
  Value* joined = b.add(join, {state.value, b.cast(copyOf(b, node), stored)});
  states_.setNext(state, joined);
  node.result()->replaceAllUsesWith(b.cast(joined, type.dtype));
}

void Carrier::stepNumbers(Node& node) {
  Builder b(node);
  const DType dtype = node.result()->dtype();
  const States::State taken = states_.add(b, {dtype, Dims{1}});
  Value* numbers = copyOf(b, node);
  states_.setNext(taken, b.add(Op::Add, {taken.value, b.cast(b.sizeOf(numbers, 0), dtype)}));
  node.result()->replaceAllUsesWith(b.add(Op::Add, {numbers, taken.value}));
}

void Carrier::lengths(Node& node, const Type& type, Value* input, int timeAxis) {
  Builder b(node);
  Value* lengths = node.operand(0);
  Value* steps = b.sizeOf(input, timeAxis);
  const States::State taken = states_.add(b, type);
  // It stops at the length, and so cannot overflow.
  states_.setNext(
      taken, b.add(Op::Min, {b.add(Op::Add, {taken.value, b.cast(steps, type.dtype)}), lengths}));
  node.setOperands({b.add(Op::Sub, {lengths, taken.value}), steps});
  node.attrs().erase("in_range");
}

Value* Carrier::withPast(Builder& b, Value* x, int axis, Margin margin, const Type& type,
                         Value* initial) {
  const States::State past = states_.add(b, type, initial);
  Value* joined = b.concat({past.value, x}, axis);
  // The next chunk brings its own margin.
  const int64_t end = -margin.total();
  states_.setNext(past,
                  b.slice(joined, axis, end - type.shape[axis].value(), end < 0 ? end : kFarIndex));
  return joined;
}

void Carrier::paddedWindow(Node& node, int axis, Margin margin, const Type& type) {
  Builder b(node);
  node.setOperand(0, withPast(b, node.operand(0), axis, margin, type, nullptr));
  Ints pads = op::Sliding(node).pads();
  pads.resize(2 * (type.shape.dims().size() - 2));
  // A ConvTranspose's pads take steps off its result.
  pads[axis - 2] = node.is(Op::ConvTranspose) ? pads[axis - 2] + type.shape[axis].value() : 0;
  node.attrs().erase("auto_pad");
  node.attrs().set("pads", pads);
}

void Carrier::pad(Node& node, int axis, Margin margin, const Type& type) {
  Builder b(node);
  const bool padsZeros = op::Pad(node).mode() == op::PadMode::Constant &&
                         (!op::Pad(node).value() || isZeros(op::Pad(node).value()));
  Value* initial =
      padsZeros ? nullptr : b.slice(copyOf(b, node), axis, 0, type.shape[axis].value());
  Ints pads = constantInts(node.operand(1)).value_or(Ints());
  const size_t entry = positionIn(op::Pad(node).axes().value_or(Ints()), axis);
  pads.at(entry) = 0;
  margin.tail += pads.at(entry + pads.size() / 2);
  node.setOperand(1, b.ints(pads));
  Value* x = pads == Ints(pads.size()) ? node.operand(0) : copyOf(b, node);
  node.result()->replaceAllUsesWith(withPast(b, x, axis, margin, type, initial));
}

void Carrier::prefix(Node& node, int axis, Margin margin, const Type& type) {
  Builder b(node);
  const Values& parts = node.operands();
  Value* initial = b.concat(Values(parts.begin(), parts.end() - 1), axis);
  node.result()->replaceAllUsesWith(withPast(b, parts.back(), axis, margin, type, initial));
}

}  // namespace cellfuse::stream
