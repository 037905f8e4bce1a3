#include "targets/tflite/stream_ports.h"

#include <algorithm>
#include <variant>

#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

Id addInts(Subgraph& stream, const Ints& dims, const Ints& numbers) {
  const Tensor data = Tensor::fromInts(DType::I32, dims, numbers);
  return stream.add({.type = Type::of(data), .data = data});
}

Id addLike(Subgraph& stream, Id id) {
  Slot slot = stream.tensors[id];
  slot.name.clear();
  return stream.add(std::move(slot));
}

bool isReshapedToFixedSizes(const Subgraph& stream, Id input) {
  return std::ranges::any_of(stream.operators, [&](const Operator& op) {
    if (op.code != RESHAPE || op.inputs[0] != input) return false;
    const std::optional<Tensor>& sizes = stream.tensors[op.inputs[1]].data;
    return sizes && std::ranges::count(sizes->toInts(), -1) == 0;
  });
}

// An integer result has no operator on floats but its first.
Id afterQuantizing(const Subgraph& stream, Id input) {
  const auto quantizes = [&](const Operator& op) {
    return op.code == QUANTIZE && op.inputs[0] == input;
  };
  const auto found = std::ranges::find_if(stream.operators, quantizes);
  return found == stream.operators.end() ? input : found->outputs[0];
}

// A RESHAPE copies nothing, but beside an open size it would take more steps for more rows. A
// SPLIT_V into one part checks just the axis.
void guardLength(Subgraph& stream, Id port, int axis) {
  const Id input = afterQuantizing(stream, port);
  const Type type = stream.tensors[input].type;
  const std::optional<Ints> sizes = type.shape.constant();
  if (sizes && isReshapedToFixedSizes(stream, input)) return;
  std::vector<Operator> guards;
  const auto add = [&](Builtin code, const Ids& inputs, Id output) {
    guards.push_back({code, inputs, {output}, {}, {}, stream.tensors[port].name});
    return output;
  };
  const auto split = [&](Id x) {
    return add(SPLIT_V,
               {x, addInts(stream, {1}, {type.shape[axis].value()}), addInts(stream, {}, {axis})},
               addLike(stream, x));
  };
  Id checked = input;
  if (sizes) {
    checked = add(RESHAPE, {input, addInts(stream, {std::ssize(*sizes)}, *sizes)},
                  addLike(stream, input));
  } else if (stream.tensors[input].isQuantized() ||
             kernelOf(SPLIT_V).takes(type.dtype, Runtime::LiteRt)) {
    checked = split(input);
  } else {
    // LiteRT also prepares an operator whose result nothing reads.
    split(add(CAST, {input}, stream.add({.type = {DType::F32, type.shape}})));
  }
  const auto firstReader = std::ranges::find_if(stream.operators, [&](const Operator& op) {
    return std::ranges::count(op.inputs, input) > 0;
  });
  for (Operator& op : stream.operators) std::ranges::replace(op.inputs, input, checked);
  stream.operators.insert(firstReader, guards.begin(), guards.end());
}

void declareSizes(Subgraph& stream, const Ids& ports, const std::vector<TensorInfo>& infos) {
  for (size_t i = 0; i < ports.size(); ++i) {
    Shape& shape = stream.tensors[ports[i]].type.shape;
    const std::optional<std::vector<Size>>& sizes = infos.at(i).shape;
    if (!sizes || std::ssize(*sizes) != shape.rank()) continue;
    Dims dims = shape.dims();
    for (size_t axis = 0; axis < dims.size(); ++axis)
      if (!dims[axis].isConstant() && std::holds_alternative<int64_t>((*sizes)[axis]))
        dims[axis] = std::get<int64_t>((*sizes)[axis]);
    shape = dims;
  }
}

// One step is no whole chunk, and LiteRT could not allocate the tensors for it.
void startWithOneChunk(Slot& input, int axis, int64_t chunk) {
  for (const Dim& size : input.type.shape.dims())
    input.firstSizes.push_back(size.isConstant() ? size.value() : 1);
  input.firstSizes[axis] = chunk;
}

}  // namespace

void finishStreamPorts(Subgraph& stream, const Report& report) {
  if (!report.stream) {
    // A source that streams in its own way has its call built in, wherever time may be.
    for (size_t i = 0; i + report.states.size() < stream.inputs.size(); ++i) {
      const Shape& shape = stream.tensors[stream.inputs[i]].type.shape;
      if (shape.constant() && shape.rank() > 0) guardLength(stream, stream.inputs[i], 0);
    }
    return;
  }
  for (const StreamInput& time : report.stream->inputs) {
    const auto port = std::ranges::find(report.inputs, time.name, &TensorInfo::name);
    const Id input = stream.inputs.at(port - report.inputs.begin());
    const auto axis = static_cast<int>(time.axis);
    if (stream.tensors[input].type.shape[axis].isConstant()) {
      guardLength(stream, input, axis);
    } else if (!port->shape || !std::holds_alternative<int64_t>(port->shape->at(axis))) {
      startWithOneChunk(stream.tensors[input], axis, report.stream->chunk);
    }
  }
  declareSizes(stream, stream.inputs, report.inputs);
  declareSizes(stream, stream.outputs, report.outputs);
}

}  // namespace cellfuse::tflite_writer
