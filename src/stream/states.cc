#include "stream/states.h"

#include <algorithm>

#include "ir/query.h"
#include "stream/stream.h"

namespace cellfuse::stream {

States::State States::addPort(const Type& type) {
  Value* input = graph_.addInput(fmt::format("{}{}", kStateInputPrefix, next_.size()), type);
  next_.push_back(nullptr);
  return {next_.size() - 1, input};
}

// A state may pass through zero, so only a flag can tell the start. It has an entry for each row,
// which lets a caller restart one stream of a batch.
Value* States::hasStarted(Builder& b, const Shape& stateShape) {
  Dims dims = stateShape.dims();
  for (size_t axis = 1; axis < dims.size(); ++axis)
    if (dims[axis].isConstant()) dims[axis] = 1;
  Value*& flag = flags_[Shape(dims).str()];
  if (!flag) {
    const State port = addPort({DType::F32, dims});
    // Computed from the input, because not every runtime lets an output be a constant.
    setNext(port, b.add(Op::Max, {port.value, b.scalar(DType::F32, 1)}));
    flag = b.add(Op::Greater, {port.value, b.scalar(DType::F32, 0)});
  }
  return flag;
}

States::State States::add(Builder& b, const Type& type, Value* initial) {
  // ONNX Runtime has no Where for bools.
  const DType stored = type.dtype == DType::Bool ? DType::F32 : type.dtype;
  State state = addPort({stored, type.shape});
  if (initial && !isZeros(initial))
    state.value =
        b.add(Op::Where, {hasStarted(b, type.shape), state.value, b.cast(initial, stored)});
  state.value = b.cast(state.value, type.dtype);
  return state;
}

Status States::finish() {
  Builder b(graph_.body());
  for (size_t i = 0; i < next_.size(); ++i) {
    Value* next = next_[i]->dtype() == DType::Bool ? b.cast(next_[i], DType::F32) : next_[i];
    graph_.addOutput(fmt::format("state_out_{}", i), next);
  }
  for (const std::vector<Port>* ports : {&graph_.inputs, &graph_.outputs}) {
    for (auto port = ports->end() - std::ssize(next_); port != ports->end(); ++port) {
      const auto namesakes = std::ranges::count(graph_.inputs, port->name, &Port::name) +
                             std::ranges::count(graph_.outputs, port->name, &Port::name);
      if (namesakes > 1)
        return refuse(Reason::UnsupportedFeature, port->name,
                      "--stream needs this name for a state")
            .note("choose others with --rename-inputs and --rename-outputs");
    }
  }
  return ok();
}

}  // namespace cellfuse::stream
