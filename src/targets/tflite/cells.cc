#include <algorithm>
#include <cmath>

#include "cells/match/weights.h"
#include "cells/tidy/masks.h"
#include "ops/interpreter.h"
#include "ops/views.h"
#include "targets/tflite/cells.h"

// The cells that TFLite's fused operators can say stay cells, but lose their masks.

namespace cellfuse::tflite_writer {
namespace {

using namespace cells;
using Kind = Activation::Kind;

/// activation(a) = scale * inner(slope * a) + offset
struct Rescaled {
  Activation inner;
  float slope = 1;
  float scale = 1;
  float offset = 0;
};

// In terms of the three functions that TFLite's RNN has.
std::optional<Rescaled> rescaled(const Activation& f) {
  if (f.kind == Kind::Tanh || f.kind == Kind::Relu) return Rescaled{f};
  if (f.kind == Kind::Sigmoid) return Rescaled{{Kind::Tanh}, 0.5F, 0.5F, 0.5F};
  if (f.kind == Kind::Affine && f.beta == 0) return Rescaled{Activation::identity(), f.alpha};
  if (f.kind == Kind::ScaledTanh && f.alpha != 0) return Rescaled{{Kind::Tanh}, f.beta, f.alpha};
  return std::nullopt;
}

// The cell carries (h - offset) / scale in place of h.
Values emitRescaledRnn(Builder& b, Cell cell, const Rescaled& f) {
  CellSpec& spec = cell.spec;
  const auto times = [](const Tensor& tensor, float factor) {
    return compute(Op::Mul, {tensor, Tensor::scalar(DType::F32, factor)});
  };
  Tensor bias =
      times(compute(Op::ReduceSum, {spec.r, Tensor::ofInts({1})}, {{"keepdims", 0}}), f.offset);
  if (spec.bias) bias = compute(Op::Add, {bias, *spec.bias});
  spec.bias = times(bias, f.slope);
  spec.w = times(spec.w, f.slope);
  spec.r = times(spec.r, f.slope * f.scale);
  spec.activations = {f.inner};
  Value* scale = b.scalar(DType::F32, f.scale);
  Value* offset = b.scalar(DType::F32, f.offset);
  if (!cell.h0) cell.h0 = b.fill(b.ints({cell.x->shape()[1].value(), spec.units()}), DType::F32, 0);
  cell.h0 = b.add(Op::Div, {b.add(Op::Sub, {cell.h0, offset}), scale});
  Values results = b.cell(cell)->results();
  for (Value*& result : results) result = b.add(Op::Add, {b.add(Op::Mul, {result, scale}), offset});
  return results;
}

Values emitUnmasked(Builder& b, const Cell& cell) {
  const Activation& f = cell.spec.activations.front();
  if (cell.spec.kind == CellKind::Rnn && rescaled(f)->inner != f)
    return emitRescaledRnn(b, cell, *rescaled(f));
  return b.cell(cell)->results();
}

// One more column of x shuts the input gate and opens the forget gate at the steps that are not
// `valid`, so that c stays. The large number is in x, because weights may be quantised.
void holdCellState(Builder& b, Cell& cell, Value* valid) {
  constexpr float kOverwhelming = 1e15F;
  constexpr float kSmallestWeight = 1e-3F;
  CellSpec& spec = cell.spec;
  float weight = kSmallestWeight;
  for (const float w : spec.w.data<float>()) weight = std::max(weight, std::abs(w));
  const auto gate = [&](float value) {
    return Tensor::filled(DType::F32, {spec.units(), 1}, value);
  };
  const Tensor column = compute(Op::Concat, {gate(-weight), gate(0), gate(weight), gate(0)});
  spec.w = compute(Op::Concat, {spec.w, column}, {{"axis", 1}});
  Value* zero = b.scalar(DType::F32, 0);
  cell.x = b.concat({b.add(Op::Where, {valid, cell.x, zero}),
                     b.add(Op::Where, {valid, zero, b.scalar(DType::F32, kOverwhelming / weight)})},
                    2);
}

// With each row's valid steps at its front, the steps behind them disturb nothing but the final
// states.
Values emitMasked(Builder& b, const Cell& source, bool needsCellState) {
  Packing packing(b, source.mask, targets::Scatter::Add);
  Value* count = validCountOf(b, source.mask);
  const auto inOrder = [&](Value* sequence) {
    return source.spec.reverse ? b.add(Op::ReverseSequence, {sequence, count}) : sequence;
  };
  Cell cell = source;
  cell.x = inOrder(packing.pack(source.x));
  cell.mask = nullptr;
  cell.spec.reverse = false;
  if (needsCellState)
    holdCellState(b, cell, b.unsqueeze(b.add(Op::LengthMask, {count, b.sizeOf(cell.x, 0)}), {2}));
  Values results = emitUnmasked(b, cell);

  Value* zero = b.scalar(DType::F32, 0);
  results[1] = packing.lastValidStep(results[0]);
  results[0] =
      b.add(Op::Where, {b.unsqueeze(source.mask, {2}), packing.unpack(inOrder(results[0])), zero});
  for (size_t i = 1; i < results.size(); ++i) results[i] = finalStateOf(b, source, i, results[i]);
  return results;
}

bool needsCellState(const Node& node) { return node.is(Op::LstmCell) && node.result(2)->isUsed(); }

Status checkActivations(const CellSpec& spec, const Location& where, bool isForMicro) {
  const std::vector<Activation>& f = spec.activations;
  if (spec.clip)
    return refuse(Reason::Activation, where, "TFLite cannot clip what goes into an activation");
  if (spec.kind == CellKind::Rnn) {
    if (rescaled(f[0])) return ok();
    return refuse(Reason::Activation, where, "TFLite's RNN has no {}", f[0].name());
  }
  if (f[0].kind != Kind::Sigmoid)
    return refuse(Reason::Activation, where,
                  "the gates use {}, and those of TFLite's LSTM are always Sigmoid", f[0].name());
  if (f[1] == f[2] && (f[1].kind == Kind::Tanh || (f[1].kind == Kind::Relu && !isForMicro)))
    return ok();
  return refuse(Reason::Activation, where, "the candidate uses {} and the output {}; {} for both",
                f[1].name(), f[2].name(),
                isForMicro ? "TFLite Micro has Tanh" : "TFLite has either Tanh or Relu");
}

Status checkForMicro(const CellSpec& spec, const Location& where) {
  const auto lacks = [&](Reason reason, std::string_view what) {
    return refuse(reason, where, "TFLite Micro has no fused {}", what);
  };
  if (spec.kind == CellKind::Rnn) return lacks(Reason::NoFusedOperator, "RNN");
  if (spec.peepholes) return lacks(Reason::NoFusedOperator, "LSTM with peepholes");
  if (spec.layerNorm) return lacks(Reason::LayerNorm, "LSTM with layer normalisation");
  if (spec.projectionClip) return lacks(Reason::CellClip, "LSTM with a clipped projection");
  return ok();
}

}  // namespace

Status acceptCellKind(const CellSpec& spec, const Location& where, bool isForMicro) {
  if (spec.kind == CellKind::Gru)
    return refuse(Reason::NoFusedOperator, where, "TFLite has no GRU operator");
  if (spec.w.dtype() != DType::F32)
    return refuse(Reason::Precision, where, "TFLite has no fused operator for {}",
                  nameOf(spec.w.dtype()));
  CF_TRY(checkActivations(spec, where, isForMicro));
  return isForMicro ? checkForMicro(spec, where) : ok();
}

Status acceptCell(const Node& node, bool isForMicro) {
  const Cell cell = Cell::of(node);
  CF_TRY(acceptCellKind(cell.spec, node.loc(), isForMicro));
  if (isForMicro && cell.mask)
    return refuse(Reason::Mask, node.loc(), "TFLite Micro has no fused LSTM that skips steps");
  if (cell.mask && cell.spec.layerNorm && needsCellState(node))
    return refuse(Reason::Mask, node.loc(),
                  "TFLite's LSTM with layer normalisation cannot keep c over skipped steps");
  if (!cell.x->shape()[1].isConstant())
    return refuse(Reason::BatchAssumed, node.loc(),
                  "TFLite's fused operators need a fixed batch size")
        .advise("give the inputs' sizes with --shape");
  return ok();
}

// The fused kernels read all weights for each row at each step. A loop multiplies its input once,
// and reads the recurrent weights once for all rows. Times are for one step, in multiplications of
// the fused LSTM, and fit the second table of benchmarks/tflite.py.
bool isLoopFaster(const Node& node) {
  constexpr double kStepOfWhile = 15'000;
  constexpr double kWeightRead = 0.7;
  constexpr double kMultiplication = 0.15;
  constexpr double kClearGain = 1.15;
  const Cell cell = Cell::of(node);
  const CellSpec& spec = cell.spec;
  const auto rows = static_cast<double>(cell.x->shape()[1].value());
  const auto recurrent =
      static_cast<double>(spec.r.size() + (spec.projection ? spec.projection->size() : 0));
  const double products = rows * (static_cast<double>(spec.w.size()) + recurrent);
  const double fused = spec.kind == CellKind::Rnn ? 2 * products : products;
  return fused > kClearGain * (kStepOfWhile + kWeightRead * recurrent + kMultiplication * products);
}

Refusal refuseOperator(const Node& node) {
  if (op::OnnxCell(node).couplesGates() && op::OnnxCell(node).hasPlainWeights())
    return refuse(Reason::Activation, node.loc(),
                  "the gates are coupled, and those of TFLite's LSTM are always Sigmoid");
  if (node.operand(0)->dtype() != DType::F32)
    return refuse(Reason::Precision, node.loc(), "TFLite has no fused operator for {}",
                  nameOf(node.operand(0)->dtype()));
  if (node.is(Op::GRU))
    return refuse(Reason::NoFusedOperator, node.loc(), "TFLite has no GRU operator");
  return refuse(Reason::VariableWeights, node.loc(), "the weights are not constants");
}

Values emitCell(Builder& b, const Node& node) {
  const Cell cell = Cell::of(node);
  return cell.mask ? emitMasked(b, cell, needsCellState(node)) : emitUnmasked(b, cell);
}

}  // namespace cellfuse::tflite_writer
