#include "stream/states.h"

#include <cmath>

#include "ops/query.h"

namespace cellfuse::stream {

States::State States::addPort(const Keeper& keeper, const Type& type, std::optional<Tensor> saved) {
  Value* input = addKeptInput(graph_, keeper, type, std::move(saved));
  next_.push_back(nullptr);
  return {next_.size() - 1, input};
}

// A state may pass through zero, so only a flag can tell the start. It has an entry for each row,
// which lets a caller restart one stream of a batch.
Value* States::hasStarted(Builder& b, const Keeper& keeper, const Shape& stateShape) {
  Dims dims = stateShape.dims();
  for (size_t axis = 1; axis < dims.size(); ++axis)
    if (dims[axis].isConstant()) dims[axis] = 1;
  Value*& flag = flags_[Shape(dims).str()];
  if (!flag) {
    const State port = addPort(keeper, {DType::F32, dims});
    // Computed from the input, because not every runtime lets an output be a constant.
    setNext(port, b.add(Op::Max, {port.value, b.scalar(DType::F32, 1)}));
    flag = b.add(Op::Greater, {port.value, b.scalar(DType::F32, 0)});
  }
  return flag;
}

States::State States::add(Builder& b, const Keeper& keeper, const Type& type, Value* initial) {
  // ONNX Runtime has no Where for bools.
  const DType stored = type.dtype == DType::Bool ? DType::F32 : type.dtype;
  State state = addPort(keeper, {stored, type.shape});
  if (initial && (!isZeros(initial) || std::signbit(*splatOf(initial))))
    state.value =
        b.add(Op::Where, {hasStarted(b, keeper, type.shape), state.value, b.cast(initial, stored)});
  state.value = b.cast(state.value, type.dtype);
  return state;
}

States::State States::add(Builder& b, const Type& type, Value* initial) {
  return add(b, {b.loc()}, type, initial);
}

States::State States::takeOver(Builder& b, const KeptState& kept, const Type& type) {
  // Another signature may have assigned it before this one's first call.
  if (!kept.keeper.sharedKey.empty()) return addPort(kept.keeper, type, kept.saved);
  return add(b, kept.keeper, type, kept.saved ? b.constant(*kept.saved) : nullptr);
}

void States::finish() {
  Builder b(graph_.body());
  const Values ports(graph_.body().arguments().end() - std::ssize(next_),
                     graph_.body().arguments().end());
  for (size_t i = 0; i < next_.size(); ++i)
    addKeptOutput(graph_, b.cast(next_[i], ports[i]->dtype()));
}

void dropKeptPorts(Graph& graph, const std::vector<KeptState>& kept) {
  Values results = graph.body().results();
  results.resize(ownPortCount(graph.outputs));
  graph.outputs.resize(results.size());
  graph.body().setResults(results);
  for (const KeptState& state : kept) {
    graph.inputs.erase(graph.inputs.begin() + state.before->index());
    graph.body().eraseArgument(state.before->index());
  }
}

}  // namespace cellfuse::stream
