#include <algorithm>

#include "targets/tflite/program.h"

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

void dropUnreadOperators(Subgraph& subgraph) {
  std::vector<bool> isRead(subgraph.tensors.size());
  for (const Id output : subgraph.outputs) isRead[output] = true;
  std::vector<Operator> kept;
  for (size_t i = subgraph.operators.size(); i-- > 0;) {
    Operator& op = subgraph.operators[i];
    const bool hasEffect = op.code == ASSIGN_VARIABLE || op.code == CALL_ONCE;
    if (!hasEffect && std::ranges::none_of(op.outputs, [&](Id id) { return isRead[id]; })) continue;
    for (const Id input : op.inputs)
      if (input != kAbsent) isRead[input] = true;
    kept.push_back(std::move(op));
  }
  std::ranges::reverse(kept);
  subgraph.operators = std::move(kept);
}

// The inputs keep their order at the front.
void dropUnusedTensors(Subgraph& subgraph) {
  Ids renumbered(subgraph.tensors.size(), kAbsent);
  std::deque<Slot> kept;
  const auto keep = [&](Ids& ids) {
    for (Id& id : ids) {
      if (id == kAbsent) continue;
      if (renumbered[id] == kAbsent) {
        renumbered[id] = static_cast<Id>(kept.size());
        kept.push_back(std::move(subgraph.tensors[id]));
      }
      id = renumbered[id];
    }
  };
  keep(subgraph.inputs);
  for (Operator& op : subgraph.operators) {
    keep(op.inputs);
    keep(op.outputs);
    keep(op.intermediates);
  }
  keep(subgraph.outputs);
  subgraph.tensors = std::move(kept);
}

FusedActivation activationOf(Builtin code) {
  return code == RELU           ? FusedActivation::RELU
         : code == RELU6        ? FusedActivation::RELU6
         : code == RELU_N1_TO_1 ? FusedActivation::RELU_N1_TO_1
                                : FusedActivation::NONE;
}

bool takesActivation(Builtin code) {
  return isAmong(code, {ADD, SUB, MUL, CONV_2D, CONV_3D, DEPTHWISE_CONV_2D, MAX_POOL_2D,
                        AVERAGE_POOL_2D, FULLY_CONNECTED});
}

// Makes `producer`, whose result only `op` reads as its input `index`, do the work of both.
bool absorb(Subgraph& subgraph, Operator& producer, const Operator& op, size_t index) {
  if (!takesActivation(producer.code) || producer.activation != FusedActivation::NONE) return false;
  // Integers have their ranges by now, and a bias would need another scale.
  if (subgraph.tensors[producer.outputs[0]].isQuantized()) return false;
  if (activationOf(op.code) != FusedActivation::NONE) {
    producer.activation = activationOf(op.code);
    return true;
  }
  if (op.code != ADD || producer.code != FULLY_CONNECTED || producer.inputs[2] != kAbsent)
    return false;
  const std::optional<Tensor>& bias = subgraph.tensors[op.inputs[1 - index]].data;
  const Shape& sum = subgraph.tensors[producer.outputs[0]].type.shape;
  if (!bias || bias->rank() == 0 || bias->rank() > sum.rank() || bias->dim(-1) != bias->size() ||
      !sum[-1].is(bias->size()))
    return false;
  const Tensor vector = bias->reshaped({bias->size()});
  producer.inputs[2] = subgraph.add({.type = Type::of(vector), .data = vector});
  return true;
}

void fuseIntoProducers(Subgraph& subgraph) {
  const std::vector<int> readers = subgraph.countReaders();

  std::vector<Operator*> producers(subgraph.tensors.size());
  for (Operator& op : subgraph.operators) {
    Operator* owner = &op;
    for (size_t i = 0; i < op.inputs.size() && owner == &op; ++i) {
      const Id input = op.inputs[i];
      if (input == kAbsent || readers[input] != 1 || !producers[input] ||
          !absorb(subgraph, *producers[input], op, i))
        continue;
      owner = producers[input];
      owner->outputs = std::exchange(op.outputs, {});
    }
    for (const Id output : owner->outputs) producers[output] = owner;
  }
}

}  // namespace

std::vector<int> Subgraph::countReaders() const {
  std::vector<int> readers(tensors.size());
  for (const Id output : outputs) ++readers[output];
  for (const Operator& op : operators)
    for (const Id input : op.inputs)
      if (input != kAbsent) ++readers[input];
  return readers;
}

void dropUnread(Subgraph& subgraph) {
  dropUnreadOperators(subgraph);
  dropUnusedTensors(subgraph);
}

void tidy(Subgraph& subgraph) {
  dropUnreadOperators(subgraph);
  fuseIntoProducers(subgraph);
  dropUnread(subgraph);
}

}  // namespace cellfuse::tflite_writer
