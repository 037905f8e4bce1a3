#include "cells/tidy/value_bounds.h"

#include "ir/kept_state.h"
#include "ops/interpreter.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse::cells {
namespace {

// Further back than this, a value may be anything.
constexpr int kFurthestBack = 64;

Interval intervalOf(const Tensor& tensor) {
  if (!isNumeric(tensor.dtype()) || tensor.size() == 0) return {};
  Interval all = Interval::only(tensor.doubleAt(0));
  for (int64_t i = 1; i < tensor.size(); ++i) all = join(all, Interval::only(tensor.doubleAt(i)));
  return all;
}

Interval intervalOf(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  const double count = std::exp2(bitsOf(dtype));
  if (dtype == DType::U8 || dtype == DType::U16) return {0, count - 1};
  return dtype == DType::I8 || dtype == DType::I16 ? Interval{-count / 2, count / 2 - 1}
                                                   : Interval{};
}

// Whether the cell's state at `result` goes on from call to call, from zeros and unchanged.
bool isCarriedOver(const Node& cell, int result, Value* initial) {
  if (cell.parent() != &cell.graph().body() || !initial) return false;
  return std::ranges::any_of(keptStatesOf(cell.graph()), [&](const KeptState& state) {
    return !state.saved && state.keeper.sharedKey.empty() && state.before == initial &&
           state.after == cell.result(result);
  });
}

}  // namespace

Interval ValueBounds::of(const Value* value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  Interval bounds = value->constant() ? intervalOf(*value->constant()) : intervalOf(value->dtype());
  // Integers may wrap around.
  if (value->producer() && isFloat(value->dtype()) && depth_ < kFurthestBack) {
    ++depth_;
    bounds = ofResult(*value->producer(), value->index());
    --depth_;
  }
  return values_[value] = bounds;
}

const CellBounds& ValueBounds::ofCell(const Node& node) {
  if (const auto found = cells_.find(&node); found != cells_.end()) return found->second;
  const Cell cell = Cell::of(node);
  const Dim length = cell.x->shape()[0];
  std::optional<int64_t> steps;
  if (length.isConstant()) steps = length.value();
  const auto initial = [&](int result, Value* state) {
    if (!isCarriedOver(node, result, state)) return state ? of(state) : Interval::only(0);
    steps.reset();
    return Interval::only(0);
  };
  const Interval h = initial(1, cell.h0);
  const Interval c = initial(2, cell.c0);
  CellBounds bounds = boundsOf(cell.spec, of(cell.x), h, c, steps);
  bounds.h = join(bounds.h, Interval::only(0));
  bounds.c = join(bounds.c, c);
  return cells_[&node] = bounds;
}

Interval ValueBounds::ofProduct(const Node& node) {
  const Tensor* weights = node.operand(1)->constant();
  if (!weights || (node.is(Op::MatMul) && weights->rank() != 2) || weights->rank() < 2) return {};
  const RowSums sums(node.is(Op::MatMul) ? compute(Op::Transpose, {*weights}) : *weights);
  // A convolution may pad with zeros.
  const Interval x = join(of(node.operand(0)), Interval::only(0));
  Interval all = Interval::only(0);
  for (int64_t row = 0; row < sums.size(); ++row) all = join(all, sums.of(row, x));
  const Value* bias = op::Sliding(node).bias();
  return bias ? all + of(bias) : all;
}

Interval ValueBounds::ofResult(const Node& node, int index) {
  const auto operand = [&](int position) { return of(node.operand(position)); };
  if (has(node.op(), kSelects)) return operand(0);
  if (isCell(node.op())) return index < 2 ? ofCell(node).h : ofCell(node).c;
  switch (node.op()) {
    case Op::Add:
      return operand(0) + operand(1);
    case Op::Sub:
      return operand(0) - operand(1);
    case Op::Mul:
      return operand(0) * operand(1);
    case Op::Cast:
      return isFloat(node.operand(0)->dtype()) ? Interval{} : operand(0);
    case Op::Clip: {
      const op::Clip clip(node);
      return clip.low() && clip.high() ? join(of(clip.low()), of(clip.high())) : Interval{};
    }
    case Op::Concat: {
      Interval all = operand(0);
      for (const Value* part : node.operands()) all = join(all, of(part));
      return all;
    }
    case Op::Where:
      return join(of(op::Where(node).ifTrue()), of(op::Where(node).ifFalse()));
    case Op::Conv:
    case Op::MatMul:
      return ofProduct(node);
    case Op::DequantizeLinear: {
      const op::Quantize given(node);
      return (given.zeroPoint() ? operand(0) - of(given.zeroPoint()) : operand(0)) *
             of(given.scale());
    }
    case Op::Relu:
      return apply({Activation::Kind::Relu}, operand(0));
    case Op::HardSigmoid:
    case Op::Sigmoid:
    case Op::Softmax:
      return {0, 1};
    case Op::Softsign:
    case Op::Tanh:
      return {-1, 1};
    case Op::LSTM:
    case Op::RNN:
      return index == 0 && op::OnnxCell(node).activationNames().empty() ? Interval{-1, 1}
                                                                        : Interval{};
    default:
      return {};
  }
}

}  // namespace cellfuse::cells
