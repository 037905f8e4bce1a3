#include "targets/tflite/small_weights.h"

#include <algorithm>

namespace cellfuse::tflite_writer {

std::vector<size_t> weightsOfCell(Builtin code) {
  switch (code) {
    case Builtin::UNIDIRECTIONAL_SEQUENCE_RNN:
      return {1, 2};
    case Builtin::BIDIRECTIONAL_SEQUENCE_RNN:
      return {1, 2, 5, 6};
    case Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM:
      return {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 16};
    case Builtin::BIDIRECTIONAL_SEQUENCE_LSTM:
      return {1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 16,
              18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 33};
    default:
      return {};
  }
}

Tensor alongAxis(const Floats& numbers, int axis, int rank) {
  Ints dims(rank, 1);
  dims[axis] = std::ssize(numbers);
  Tensor tensor = Tensor::uninitialized(DType::F32, dims);
  std::ranges::copy(numbers, tensor.mutableData<float>().begin());
  return tensor;
}

const Tensor* Respeller::floatsOf(Id id) const {
  if (id == kAbsent) return nullptr;
  const std::optional<Tensor>& data = subgraph_.tensors[id].data;
  return data && data->dtype() == DType::F32 ? &*data : nullptr;
}

Id Respeller::constant(const Tensor& data, Floats scales, Ints zeroPoints, int axis) {
  return subgraph_.add({.type = Type::of(data),
                        .data = data,
                        .scales = std::move(scales),
                        .zeroPoints = std::move(zeroPoints),
                        .scaledAxis = axis});
}

Id Respeller::append(Operator op, const Type& type) {
  op.outputs = {subgraph_.add({type})};
  return subgraph_.operators.emplace_back(std::move(op)).outputs[0];
}

bool Respeller::canScaleRows(const Operator& op) const {
  // TF Lite 2.14 aborts on a MUL that broadcasts over more.
  constexpr int kMostAxes = 4;
  return subgraph_.tensors[op.outputs[0]].type.shape.rank() <= kMostAxes &&
         (op.code == Builtin::FULLY_CONNECTED || op.options.getInt("axis") == 0);
}

void Respeller::finishProduct(const Operator& op, Id sums, const Floats& rowScales) {
  Operator last{
      .code = Builtin::MUL, .inputs = {sums, constant(alongAxis(rowScales, 0, 1))}, .loc = op.loc};
  if (const Id bias = op.inputs[2]; bias != kAbsent) {
    last.inputs = {append(last, subgraph_.tensors[sums].type), bias};
    last.code = Builtin::ADD;
  }
  last.outputs = op.outputs;
  last.activation = op.activation;
  keep(std::move(last));
}

void Respeller::lookUp(const Operator& op, Id table, const Floats& rowScales) {
  const Type& type = subgraph_.tensors[op.outputs[0]].type;
  const Slot& stored = subgraph_.tensors[table];
  Operator gather = op;
  gather.inputs[0] = table;
  const Id levels = append(gather, {DType::I8, type.shape});
  subgraph_.tensors[levels].scales = stored.scales;
  subgraph_.tensors[levels].zeroPoints = stored.zeroPoints;
  Operator last{.code = Builtin::DEQUANTIZE, .inputs = {levels}, .loc = op.loc};
  if (!rowScales.empty()) {
    const int rank = stored.type.shape.rank();
    Dims column = type.shape.dims();
    std::fill(column.end() - (rank - 1), column.end(), 1);
    gather.inputs[0] = constant(alongAxis(rowScales, 0, rank));
    last.inputs = {append(last, type), append(gather, {DType::F32, column})};
    last.code = Builtin::MUL;
  }
  last.outputs = op.outputs;
  keep(std::move(last));
}

}  // namespace cellfuse::tflite_writer
