#include <algorithm>

#include "targets/tflite/program.h"

// When an input is resized, TensorFlow Lite 2.14 takes its default XNNPACK out and puts it in
// again. Three things go wrong then, the first two without a word:
//
//   - What XNNPACK took from a loop or a branch keeps its old sizes.
//   - Weights that the runtime itself has dequantised move, and are not computed again.
//   - An operator that reads float16, other than DEQUANTIZE, crashes.
//
// That XNNPACK leaves a model alone if it has a tensor whose size only a run tells. Today's takes
// it all the same, and has none of these faults. So a model that is at risk ends in a UNIQUE.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

bool isOpen(const Slot& tensor) { return !tensor.isResource && !tensor.type.shape.constant(); }

bool computesOnOpenSizes(const Subgraph& subgraph) {
  return std::ranges::any_of(subgraph.operators, [&](const Operator& op) {
    return !isAmong(op.code, {DYNAMIC_UPDATE_SLICE, WHILE, IF}) &&
           std::ranges::any_of(op.outputs, [&](Id id) { return isOpen(subgraph.tensors[id]); });
  });
}

// XNNPACK dequantises the weights of its own operators by itself.
bool keepsDequantizedWeights(const Subgraph& subgraph) {
  std::vector<bool> isDequantized(subgraph.tensors.size());
  for (const Operator& op : subgraph.operators) {
    if (op.code == DEQUANTIZE && subgraph.tensors[op.inputs[0]].data)
      isDequantized[op.outputs[0]] = true;
    if (!isAmong(op.code, {FULLY_CONNECTED, CONV_2D, DEPTHWISE_CONV_2D, ADD, MUL}) &&
        std::ranges::any_of(op.inputs, [&](Id id) { return id != kAbsent && isDequantized[id]; }))
      return true;
  }
  return false;
}

bool readsHalves(const Subgraph& subgraph) {
  const auto isHalf = [&](Id id) {
    return id != kAbsent && subgraph.tensors[id].type.dtype == DType::F16;
  };
  return std::ranges::any_of(subgraph.operators, [&](const Operator& op) {
    return op.code != DEQUANTIZE && std::ranges::any_of(op.inputs, isHalf);
  });
}

bool isAtRisk(const Program& program) {
  bool isResized = false;
  bool isExposed = false;
  for (uint32_t index = 0; const Subgraph& subgraph : program.subgraphs) {
    const bool isEntry = std::ranges::count(program.signatures, index++, &Signature::subgraph) > 0;
    isResized |= isEntry && std::ranges::any_of(subgraph.tensors, isOpen);
    isExposed |= keepsDequantizedWeights(subgraph) || readsHalves(subgraph) ||
                 (!isEntry && computesOnOpenSizes(subgraph));
  }
  return isResized && isExposed;
}

}  // namespace

void protectFromResizing(Program& program) {
  if (!isAtRisk(program)) return;
  Subgraph& main = program.subgraphs.front();
  const auto add = [&](Builtin code, const Ids& inputs, size_t outputs = 1) {
    Operator op{.code = code, .inputs = inputs, .loc = "keep_old_xnnpack_away"};
    while (op.outputs.size() < outputs)
      op.outputs.push_back(main.add({.type = {DType::I32, Dims{Dim()}}}));
    return main.operators.emplace_back(std::move(op)).outputs[0];
  };
  // It waits for every output. What ran after it would have no memory before the first call.
  Ids shapes;
  for (const Id output : main.outputs) shapes.push_back(add(SHAPE, {output}));
  add(UNIQUE, {shapes.size() == 1 ? shapes[0] : add(CONCATENATION, shapes)}, /*outputs=*/2);
}

}  // namespace cellfuse::tflite_writer
