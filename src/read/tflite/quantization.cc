#include "read/tflite/quantization.h"

#include <algorithm>
#include <cmath>

#include "ir/query.h"
#include "read/common/tensorflow/ops/term.h"

namespace cellfuse::lite {
namespace {

using tf::Term;

struct Grid {
  explicit Grid(const TensorEntry& tensor)
      : dtype(tflite::dtypeOf(tensor.type())),
        scale(tensor.scale()),
        zero(static_cast<double>(tensor.zeroPoint())),
        lowest(dtype == DType::U8 || dtype == DType::U16 ? 0 : -std::ldexp(1, bitsOf(dtype) - 1)),
        highest(lowest + std::ldexp(1, bitsOf(dtype)) - 1) {}

  DType dtype;
  double scale;
  double zero;
  double lowest;
  double highest;
};

Status requireOneGrid(const TensorEntry& tensor) {
  const auto* scales = tensor.table->quantization()->scale();
  if (isInteger(tflite::dtypeOf(tensor.type())) && scales && scales->size() == 1) return ok();
  return refuse(Reason::UnsupportedFeature, tensor.name(),
                "a quantised input or output must have one scale, and 8 or 16 bits");
}

}  // namespace

// ONNX has the two operators for 16 bits only from opset 21 on.
Result<Value*> dequantized(Builder& b, Value* stored, const TensorEntry& tensor) {
  if (!tensor.isQuantized) return stored;
  CF_TRY(requireOneGrid(tensor));
  const Grid grid(tensor);
  if (bitsOf(grid.dtype) > 8)
    return static_cast<Value*>((Term(b, stored).cast(DType::F32) - grid.zero) * grid.scale);
  return b.add(Op::DequantizeLinear,
               {stored, b.scalar(DType::F32, grid.scale), b.scalar(grid.dtype, grid.zero)});
}

Result<Value*> quantized(Builder& b, Value* real, const TensorEntry& tensor) {
  if (!tensor.isQuantized) return real;
  CF_TRY(requireOneGrid(tensor));
  const Grid grid(tensor);
  if (bitsOf(grid.dtype) == 8)
    return b.add(Op::QuantizeLinear,
                 {real, b.scalar(DType::F32, grid.scale), b.scalar(grid.dtype, grid.zero)});
  const Term level = (Term(b, real) / grid.scale).apply(Op::Round) + grid.zero;
  return b.cast(level.clip(grid.lowest, grid.highest), grid.dtype);
}

Value* saturated(Builder& b, Value* real, const TensorEntry& tensor, const OperatorEntry& op,
                 const Values& inputs) {
  using enum BuiltinOperator;
  if (!tensor.isQuantized || !isInteger(tflite::dtypeOf(tensor.type()))) return real;
  const Grid grid(tensor);
  const auto isAmong = [&](std::initializer_list<BuiltinOperator> codes) {
    return std::ranges::count(codes, op.code) > 0;
  };
  const auto isGate = [](Value* x) { return x && beforeReshapes(x)->producer(Op::Sigmoid); };
  // Sums and products may be those of a cell, which a clip would hide. So they are limited only if
  // their range begins at 0, as that of a ReLU does.
  const bool counts =
      isAmong({CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV}) ||
      (op.code == QUANTIZE && inputs[0]->isArgument() &&
       inputs[0]->region() == &b.graph().body()) ||
      (isAmong({FULLY_CONNECTED, BATCH_MATMUL, ADD, SUB, MUL, DIV}) && grid.zero == grid.lowest &&
       std::ranges::none_of(inputs, isGate) && !real->producer(Op::Relu));
  if (!counts) return real;
  return Term(b, real).clip((grid.lowest - grid.zero) * grid.scale,
                            (grid.highest - grid.zero) * grid.scale);
}

}  // namespace cellfuse::lite
