#include <algorithm>

#include "cells/tidy/batch.h"
#include "ir/cell.h"
#include "ir/coupled_gates.h"
#include "ir/indexing.h"
#include "ir/walk.h"
#include "targets/tflite/emit/emitter.h"

// A fused operator keeps its state in variables, which last from call to call. So unless
// that is wanted, an operator writes the initial state into them before every run. Which one
// matters: a runtime computes arithmetic on constants only once, and XNNPACK works on copies. FILL
// and GATHER are safe.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// Where a cell has TFLite's gates: input, forget, candidate and output.
constexpr int kInput = 0;
constexpr int kForget = 2;
constexpr int kCandidate = 3;
constexpr int kOutput = 1;

FusedActivation activationOf(const CellSpec& spec) {
  const Activation::Kind kind = spec.activations.back().kind;
  if (kind == Activation::Kind::Tanh) return FusedActivation::TANH;
  return kind == Activation::Kind::Relu ? FusedActivation::RELU : FusedActivation::NONE;
}

// 0, 1, ..., batch - 1, in a way that cannot be computed before `sequence`, which is [T,B,n].
Id rowsAfter(Emitter& e, Id sequence) {
  const int64_t batch = e.shape(sequence)[1].value();
  const Id column = e.slice(e.pick(sequence, 0, 0), 1, 0, 1);
  const Id zeros = e.add(ARG_MAX, {column, e.scalar(DType::I32, 1)}, {DType::I32, Dims{batch}});
  return batch == 1 ? zeros : e.elementwise(ADD, {zeros, e.ints(countingFrom(0, batch))});
}

/// The inputs and results of one direction.
class Direction {
 public:
  Direction(Emitter& e, const Node& node) : e_(e), node_(node), cell_(Cell::of(node)) {
    states_.push_back(variable(cell_.h0, cell_.spec.outputSize()));
    if (isLstm()) states_.push_back(variable(cell_.c0, cell_.spec.units()));
    isCoupled_ = isLstm() && e.runtime() != Runtime::Micro && !e.isForIntegers() &&
                 hasCoupledGates(cell_.spec);
  }

  const Ids& states() const { return states_; }

  Ids weights() const {
    const CellSpec& spec = cell_.spec;
    const Tensor bias = spec.bias.value_or(Tensor::zeros(DType::F32, {spec.w.dim(0)}));
    if (!isLstm()) return {e_.constant(spec.w), e_.constant(spec.r), e_.constant(bias)};
    Ids ids;
    addGates(ids, spec.w);
    addGates(ids, spec.r);
    addGates(ids, spec.peepholes, {kInput, kForget, kOutput});
    addGates(ids, bias);
    for (const std::optional<Tensor>& tensor : {spec.projection, spec.projectionBias})
      ids.push_back(tensor ? e_.constant(*tensor) : kAbsent);
    return ids;
  }

  Ids layerNormScales() const {
    Ids ids;
    if (isLstm()) addGates(ids, cell_.spec.layerNorm);
    return ids;
  }

  /// The node's results, given its output sequence, whose last step was at `end`.
  Ids results(Id y, int64_t end) const {
    // Nothing else would make the read wait for the operator that updates the variable.
    const auto stored = [&](int state) {
      return e_.add(GATHER, {states_[state], rowsAfter(e_, y)}, node_.result(state + 1)->type());
    };
    // LiteRT gives stale memory for the last of no steps.
    const bool hasLastStep = provenAtMost(1, e_.shape(y)[0]);
    // The integer LSTM's variables cannot be read with CMSIS-NN. A GATHER fails on no steps.
    if (e_.isForIntegers() && !hasLastStep) {
      const Id last =
          e_.elementwise(ADD, {e_.reshape(e_.sizesOf(y, 0, 1), {}), e_.scalar(DType::I32, -1)});
      return {y, e_.add(GATHER, {y, last}, node_.result(1)->type())};
    }
    Ids ids{y, hasLastStep || !node_.result(1)->isUsed() ? e_.pick(y, 0, end) : stored(0)};
    if (isLstm() && node_.result(2)->isUsed()) ids.push_back(stored(1));
    return ids;
  }

 private:
  bool isLstm() const { return cell_.spec.kind == CellKind::Lstm; }

  Id variable(const Value* initial, int64_t width) {
    const int64_t batch = cell_.x->shape()[1].value();
    const Type type{DType::F32, Dims{batch, width}};
    const Id source = e_(initial);
    if (initial && e_.slot(source).isVariable) return source;  // It is kept between calls.
    const Id id = !initial ? e_.add(FILL, {e_.ints({batch, width}), e_.scalar(DType::F32, 0)}, type)
                           : e_.add(GATHER,
                                    {source, e_.isFixed(source) ? rowsAfter(e_, e_(cell_.x))
                                                                : e_.ints(countingFrom(0, batch))},
                                    type);
    e_.slot(id).isVariable = true;
    return id;
  }

  void addGates(Ids& ids, const std::optional<Tensor>& all,
                std::initializer_list<int> gates = {kInput, kForget, kCandidate, kOutput}) const {
    const int64_t units = cell_.spec.units();
    for (const int gate : gates)
      ids.push_back(all && !(isCoupled_ && gate == kInput)
                        ? e_.constant(all->rows(gate * units, units))
                        : kAbsent);
  }

  Emitter& e_;
  const Node& node_;
  Cell cell_;
  Ids states_;
  bool isCoupled_ = false;
};

Ids joined(std::initializer_list<Ids> lists) {
  Ids all;
  for (const Ids& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Ids addFused(Emitter& e, Builtin code, const Ids& inputs, const std::vector<Type>& results,
             const CellSpec& spec) {
  Ids outputs = e.addMany(
      code, inputs, results,
      {{"cell_clip", spec.cellClip.value_or(0)}, {"proj_clip", spec.projectionClip.value_or(0)}});
  e.lastOperator().activation = activationOf(spec);
  return outputs;
}

// What is still to be emitted before a cell can be.
std::vector<Node*> missingFor(const Emitter& e, const Node& node) {
  Values states{Cell::of(node).h0, Cell::of(node).c0};
  std::erase(states, nullptr);
  return nodesBehind(states, *node.parent(), [&](const Value* value) { return e.has(value); });
}

// A cell of the other direction over the same input, which one operator can compute with this one.
const Node* partnerOf(const Emitter& e, const Node& node) {
  const CellSpec spec = Cell::of(node).spec;
  if (e.runtime() == Runtime::Micro || e.isForIntegers() || spec.layerNorm) return nullptr;
  // With int8 weights, LiteRT's bidirectional RNN gives wrong results.
  if (e.isHybrid() && spec.kind == CellKind::Rnn) return nullptr;
  for (const Node* other : cells::oppositesOf(node)) {
    if (!other->isUsed() || e.has(other->result())) continue;
    const CellSpec its = Cell::of(*other).spec;
    if (std::ranges::none_of(missingFor(e, *other), isCell, &Node::op) && !its.layerNorm &&
        its.activations == spec.activations && its.r.dims() == spec.r.dims() &&
        its.cellClip == spec.cellClip && its.projectionClip == spec.projectionClip)
      return other;
  }
  return nullptr;
}

Ids emitPair(Emitter& e, const Node& node, const Node& partner) {
  const CellSpec spec = Cell::of(node).spec;
  const Node& first = spec.reverse ? partner : node;
  const Node& second = spec.reverse ? node : partner;
  e.emit(missingFor(e, partner));
  const Direction forward(e, first);
  const Direction backward(e, second);
  const Ids x{e(node.operand(0))};
  const std::vector<Type> types{first.result()->type(), second.result()->type()};
  // The inputs at the end are for an auxiliary sequence.
  const Ids y = node.is(Op::LstmCell)
                    ? addFused(e, BIDIRECTIONAL_SEQUENCE_LSTM,
                               joined({x, forward.weights(), backward.weights(), forward.states(),
                                       backward.states(), Ids(9, kAbsent)}),
                               types, spec)
                    : addFused(e, BIDIRECTIONAL_SEQUENCE_RNN,
                               joined({x, forward.weights(), forward.states(), backward.weights(),
                                       backward.states(), Ids(3, kAbsent)}),
                               types, spec);
  Ids own = forward.results(y[0], -1);
  Ids others = backward.results(y[1], 0);
  if (spec.reverse) std::swap(own, others);
  for (int i = 0; i < std::ssize(others); ++i) e.bind(partner.result(i), others[i]);
  return own;
}

}  // namespace

Ids emitCell(Emitter& e, const Node& node) {
  if (!node.is(Op::LstmCell) && !node.is(Op::RnnCell)) return {};
  // A mask of another batch can open the size again after the cell was accepted.
  if (!node.operand(0)->shape()[1].isConstant()) return {};
  if (const Node* partner = partnerOf(e, node)) return emitPair(e, node, *partner);
  const CellSpec spec = Cell::of(node).spec;
  const auto inOrder = [&](Id sequence) { return spec.reverse ? e.flip(sequence, 0) : sequence; };
  const Direction direction(e, node);
  const Id x = inOrder(e(node.operand(0)));
  const Id y = addFused(
      e, node.is(Op::LstmCell) ? UNIDIRECTIONAL_SEQUENCE_LSTM : UNIDIRECTIONAL_SEQUENCE_RNN,
      joined({{x}, direction.weights(), direction.states(), direction.layerNormScales()}),
      {node.result()->type()}, spec)[0];
  Ids results = direction.results(y, -1);
  results[0] = inOrder(y);
  return results;
}

}  // namespace cellfuse::tflite_writer
