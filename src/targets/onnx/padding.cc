#include "targets/onnx/padding.h"

#include <algorithm>

#include "ops/interpreter.h"

namespace cellfuse::cells {
namespace {

// It must outweigh the state's share of a gate, which has no bound in a cell with ReLU.
float stopValueOf(const CellSpec& spec) { return spec.w.dtype() == DType::F16 ? 65504.0F : 1e30F; }

// Shut gates keep a GRU's h and an LSTM's c, and make an LSTM's h zero.
bool canWaitForItsSteps(const Cell& cell) {
  return canShutGates(cell.spec) && (cell.spec.kind == CellKind::Gru || !cell.h0);
}

// [G*H, 1]: the stop column's weights.
Tensor stopWeightsOf(const CellSpec& spec) {
  std::vector<double> weights;
  for (const double gate :
       spec.kind == CellKind::Lstm ? std::vector{-1, -1, 1, 0} : std::vector{1, 0, 0})
    weights.insert(weights.end(), spec.units(), gate);
  return Tensor::fromDoubles(spec.w.dtype(), {spec.w.dim(0), 1}, weights);
}

Tensor sideBySide(const Tensor& left, const Tensor& right) {
  return compute(Op::Concat, {left, right}, {{"axis", 1}});
}

}  // namespace

bool canShutGates(const CellSpec& spec) {
  constexpr float kNegligible = 1e-8F;
  const Activation& gate = spec.activations.front();
  const float reach = std::min(stopValueOf(spec), spec.clip.value_or(stopValueOf(spec)));
  return spec.kind != CellKind::Rnn && gate(-reach) >= 0 && gate(-reach) < kNegligible &&
         gate(reach) == 1;
}

PaddedLayer::PaddedLayer(Builder& b, const std::vector<Node*>& cells)
    : b_(b), packing_(b, Cell::of(*cells.front()).mask, targets::Scatter::Overwrite) {
  for (const Node* node : cells) {
    const Cell& cell = directions_.emplace_back(Cell::of(*node));
    const bool waits = cell.spec.reverse && canWaitForItsSteps(cell);
    movesToEnd_ |= cell.spec.reverse && !waits;
    hasStopColumn_ |= waits || (node->is(Op::LstmCell) && node->result(2)->isUsed());
  }
  const bool needsCopy = movesToEnd_ && directions_.size() == 2;
  Value* x = packing_.pack(directions_.front().x);
  // The padding may hold NaN, which neither a shut gate nor a weight of zero would keep out.
  if (hasStopColumn_ || needsCopy)
    x = b.add(Op::Where, {b.unsqueeze(packing_.packedMask(), {2}), x, zero()});
  if (hasStopColumn_) x = withStopColumn(x);
  if (movesToEnd_) x = needsCopy ? besideMovedCopy(x) : packing_.moveToEnd(x);
  for (Cell& cell : directions_) cell.x = x;
}

Value* PaddedLayer::zero() const { return b_.scalar(directions_.front().spec.w.dtype(), 0); }

Value* PaddedLayer::withStopColumn(Value* x) {
  for (Cell& cell : directions_) cell.spec.w = sideBySide(cell.spec.w, stopWeightsOf(cell.spec));
  Value* stop = b_.scalar(zero()->dtype(), stopValueOf(directions_.front().spec));
  Value* column = b_.add(Op::Where, {b_.unsqueeze(packing_.packedMask(), {2}), zero(), stop});
  return b_.concat({x, column}, 2);
}

// Both directions read one input, so each has zeros for the other's columns.
Value* PaddedLayer::besideMovedCopy(Value* x) {
  for (Cell& cell : directions_) {
    Tensor& w = cell.spec.w;
    const Tensor zeros = Tensor::zeros(w.dtype(), w.dims());
    w = cell.spec.reverse ? sideBySide(zeros, w) : sideBySide(w, zeros);
  }
  return b_.concat({x, packing_.moveToEnd(x)}, 2);
}

// Null if the operator's own final h is right.
Value* PaddedLayer::finalH(const Node& fused, int direction, Value* y) {
  const Cell& cell = directions_[direction];
  if (cell.spec.reverse) return isMoved(cell) ? b_.pick(y, 0, 0) : nullptr;
  const bool standsStill = hasStopColumn_ && fused.is(Op::GRU) && canShutGates(cell.spec);
  return standsStill ? nullptr : packing_.lastValidStep(y);
}

Values PaddedLayer::resultsOf(const Node& fused, int direction) {
  const Cell& cell = directions_[direction];
  const auto zeroed = [&](Value* sequence, const Ints& axes) {
    return b_.add(Op::Where, {b_.unsqueeze(packing_.packedMask(), axes), sequence, zero()});
  };
  Value* raw = b_.pick(fused.result(0), 1, direction);
  if (isMoved(cell)) raw = packing_.moveToFront(raw);
  // Both directions are zeroed at once, where their steps lie alike.
  Value* y =
      movesToEnd_ ? zeroed(raw, {2}) : b_.pick(zeroed(fused.result(0), {1, 3}), 1, direction);

  Values results{packing_.unpack(y)};
  for (int i = 1; i < cell.resultCount(); ++i) {
    Value* initial = i == 1 ? cell.h0 : cell.c0;
    Value* fromY = i == 1 ? finalH(fused, direction, raw) : nullptr;
    Value* last = fromY ? fromY : b_.pick(fused.result(i), 0, direction);
    // What a row of length 0 ends in differs between runtimes.
    results.push_back(fromY || initial ? finalStateOf(b_, cell, i, last) : last);
  }
  return results;
}

}  // namespace cellfuse::cells
