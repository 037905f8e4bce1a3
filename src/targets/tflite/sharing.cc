
#include "targets/tflite/program.h"

// LiteRT lets a reshaped tensor share the memory of its source, and lets arithmetic overwrite an
// input that nothing else reads. To decide that, its planner counts the readers of the input and of
// the memory's first owner, but not those of the tensors in between:
//
//   h = ADD(a, b)   takes the memory of a, which has one reader
//   v = RESHAPE(h)  shares it, and has one reader
//   MUL(v, c)       overwrites it, however many still read h
//
// So such a v is copied first.

namespace cellfuse::tflite_writer {
namespace {

using enum tflite::BuiltinOperator;

// How many of its first inputs an operator may overwrite.
size_t overwritableInputs(Builtin code) {
  if (code == ADD || code == SUB || code == MUL || code == DIV) return 2;
  return code == SOFTMAX || code == DYNAMIC_UPDATE_SLICE ? 1 : 0;
}

struct Sharing {
  /// It may lie in the memory of an earlier tensor that has one reader.
  bool isBorrowed = false;
  /// It is a view of a borrowed tensor that has other readers.
  bool isExposed = false;
};

}  // namespace

void protectSharedTensors(Subgraph& subgraph) {
  std::vector<Sharing> tensors(subgraph.tensors.size());
  std::vector<int> readers = subgraph.countReaders();
  for (const Id input : subgraph.inputs) ++readers[input];
  const auto lends = [&](Id id) { return readers[id] == 1 && !subgraph.tensors[id].data; };

  std::vector<Operator> operators;
  for (Operator& op : subgraph.operators) {
    if (isAmong(op.code, {RESHAPE, SQUEEZE, EXPAND_DIMS})) {
      const Sharing& source = tensors[op.inputs[0]];
      Sharing& view = tensors[op.outputs[0]];
      view.isBorrowed = source.isBorrowed || lends(op.inputs[0]);
      view.isExposed = source.isExposed || (source.isBorrowed && readers[op.inputs[0]] > 1);
    }
    for (size_t i = 0; i < overwritableInputs(op.code); ++i) {
      const Id input = op.inputs[i];
      if (!lends(input)) continue;
      tensors[op.outputs[0]].isBorrowed = true;
      if (!tensors[input].isExposed) continue;
      const Slot& view = subgraph.tensors[input];
      op.inputs[i] =
          subgraph.add({.type = view.type, .scales = view.scales, .zeroPoints = view.zeroPoints});
      operators.push_back({.code = view.type.dtype == DType::Bool ? LOGICAL_OR : MAXIMUM,
                           .inputs = {input, input},
                           .outputs = {op.inputs[i]},
                           .loc = op.loc});
    }
    operators.push_back(std::move(op));
  }
  subgraph.operators = std::move(operators);
}

}  // namespace cellfuse::tflite_writer
