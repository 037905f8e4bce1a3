#include "read/tflite/quantization.h"

#include <algorithm>
#include <cmath>

#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/term.h"

namespace cellfuse::lite {
namespace {

using enum BuiltinOperator;

/// The input whose integers `op` copies without a look at their scale, if it is such an operator.
const TensorEntry* copiedInput(const Subgraph& graph, const OperatorEntry& op) {
  const bool copiesFirst =
      op.isAmong({BATCH_TO_SPACE_ND, BROADCAST_TO, DENSIFY, DEPTH_TO_SPACE, EXPAND_DIMS, GATHER,
                  GATHER_ND, MIRROR_PAD, RESHAPE, REVERSE_SEQUENCE, REVERSE_V2, SLICE,
                  SPACE_TO_DEPTH, SPLIT_V, SQUEEZE, STRIDED_SLICE, TILE, TRANSPOSE, UNPACK});
  if (!copiesFirst && !op.isAmong({EMBEDDING_LOOKUP, FILL, SPLIT})) return nullptr;
  const size_t position = copiesFirst ? 0 : 1;
  const bool isGiven = position < op.inputs.size() && op.inputs[position] >= 0;
  return isGiven ? &graph.tensors[op.inputs[position]] : nullptr;
}

bool haveOneScale(const TensorEntry& a, const TensorEntry& b) {
  return a.type() == b.type() && a.scale() == b.scale() && a.zeroPoint() == b.zeroPoint();
}

/// Whether each element of the result is one of the inputs' or 0, under the same scale.
bool selectsOnOneGrid(const Subgraph& graph, const OperatorEntry& op) {
  if (!op.isAmong({CONCATENATION, MAX_POOL_2D, MAXIMUM, MINIMUM, PACK, PAD, PADV2, REDUCE_MAX,
                   REDUCE_MIN, SELECT, SELECT_V2, SPACE_TO_BATCH_ND}) ||
      op.outputs.empty() || !graph.tensors[op.outputs[0]].isQuantized)
    return false;
  const auto* pooling = op.table->builtin_options_as_Pool2DOptions();
  if (pooling && pooling->fused_activation_function() != tflite::ActivationFunctionType::NONE)
    return false;
  return std::ranges::all_of(op.inputs, [&](int index) {
    return index < 0 || !graph.tensors[index].isQuantized ||
           haveOneScale(graph.tensors[index], graph.tensors[op.outputs[0]]);
  });
}

}  // namespace

Grid Grid::of(const TensorEntry& tensor) {
  const DType dtype = tflite::dtypeOf(tensor.type());
  const auto* scales = tensor.isQuantized ? tensor.table->quantization()->scale() : nullptr;
  if (!isInteger(dtype) || bitsOf(dtype) > 16 || !scales || scales->size() != 1)
    reject(Reason::UnsupportedFeature, tensor.name(),
           "a quantised tensor that is not a constant must have one scale, and 8 or 16 bits");
  const Grid grid(dtype, tensor.scale(), static_cast<double>(tensor.zeroPoint()));
  if (grid.zero_ >= grid.lowest() && grid.zero_ <= grid.highest()) return grid;
  malformedAt(tensor.name(), "its type cannot hold its zero point");
}

double Grid::lowest() const {
  return dtype_ == DType::U8 || dtype_ == DType::U16 ? 0 : -std::ldexp(1, bitsOf(dtype_) - 1);
}

double Grid::highest() const { return lowest() + std::ldexp(1, bitsOf(dtype_)) - 1; }

// ONNX has the two operators for 16 bits only from opset 21 on.
Value* Grid::dequantize(Builder& b, Value* stored) const {
  if (bitsOf(dtype_) > 8) return (Term(b, stored).cast(DType::F32) - zero_) * scale_;
  return b.add(Op::DequantizeLinear,
               {stored, b.scalar(DType::F32, scale_), b.scalar(dtype_, zero_)});
}

Value* Grid::quantize(Builder& b, Value* real) const {
  if (bitsOf(dtype_) > 8) {
    const Term level = (Term(b, real) / scale_).apply(Op::Round) + zero_;
    return b.cast(level.clip(lowest(), highest()), dtype_);
  }
  const Node* before = real->producer(Op::DequantizeLinear);
  if (before && before->operand(0)->dtype() == dtype_ &&
      constantScalar(op::Quantize(*before).scale()) == scale_ &&
      constantScalar(op::Quantize(*before).zeroPoint()) == zero_)
    return before->operand(0);
  return b.add(Op::QuantizeLinear, {real, b.scalar(DType::F32, scale_), b.scalar(dtype_, zero_)});
}

Value* dequantized(Builder& b, Value* stored, const TensorEntry& tensor) {
  if (!tensor.isQuantized) return stored;
  return Grid::of(tensor).dequantize(b, stored);
}

Value* quantized(Builder& b, Value* real, const TensorEntry& tensor) {
  if (!tensor.isQuantized) return real;
  return Grid::of(tensor).quantize(b, real);
}

Value* copied(Builder& b, Value* real, const TensorEntry& from, const TensorEntry& to) {
  if (!from.isQuantized || !to.isQuantized || haveOneScale(from, to)) return real;
  if (from.type() != to.type()) malformedAt(to.name(), "it is a copy of a tensor of another type");
  return dequantized(b, quantized(b, real, from), to);
}

bool onlyMovesIntegers(const Subgraph& graph, const OperatorEntry& op) {
  return op.isAmong({DEQUANTIZE, RANK, SHAPE}) || copiedInput(graph, op) ||
         selectsOnOneGrid(graph, op);
}

Value* asStored(Builder& b, Value* real, const Subgraph& graph, const OperatorEntry& op,
                const TensorEntry& tensor) {
  if (const TensorEntry* source = copiedInput(graph, op)) return copied(b, real, *source, tensor);
  return selectsOnOneGrid(graph, op) ? real : Grid::of(tensor).round(b, real);
}

Value* withImpliedActivation(Builder& b, Value* real, const TensorEntry& tensor,
                             const OperatorEntry& op, const Values& inputs) {
  // A gated sum or product is a cell's, whose range may begin at 0 by chance.
  const auto isGate = [](Value* x) { return x && beforeReshapes(x)->producer(Op::Sigmoid); };
  if (std::ranges::any_of(inputs, isGate) ||
      !op.isAmong({ADD, BATCH_MATMUL, CONV_2D, DEPTHWISE_CONV_2D, DIV, FULLY_CONNECTED, MUL, SUB,
                   TRANSPOSE_CONV}))
    return real;
  std::optional<Grid> grid;
  try {
    grid = Grid::of(tensor);
  } catch (const Rejected&) {
    return real;  // The float model does not need the tensor's scale to be valid.
  }
  const auto spans = [&](double low, double high) {
    return std::abs(grid->least() - low) <= grid->step() &&
           std::abs(grid->most() - high) <= grid->step();
  };
  if (real->producer(Op::Relu) || real->producer(Op::Clip)) return real;
  if (spans(-1, 1) && op.isAmong({CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV}))
    return Term(b, real).clip(-1, 1);
  if (grid->least() != 0) return real;
  return spans(0, 6) ? Term(b, real).clip(0, 6) : Term(b, real).apply(Op::Relu);
}

}  // namespace cellfuse::lite
