#include <algorithm>

#include "targets/tflite/program.h"

// A WHILE copies every state after every step, so a buffer of outputs makes its time quadratic.
// Here the buffer is carried twice, as A and B, and both end in one result tensor:
//
//   Y, Y = WHILE(Z, Z) { (A, B):  B = DYNAMIC_UPDATE_SLICE(A, ...);  return B, B }
//
// A runtime that copies computes the same as before. LiteRT lets a body's inputs share the memory
// of the loop's results, so there A, B and Y are one buffer and nothing is left to copy.

namespace cellfuse::tflite_writer {
namespace {

bool isOnlyUpdated(const Subgraph& body, size_t state) {
  const Id before = body.inputs[state];
  const Id after = body.outputs[state];
  const auto updates = [&](const Operator& op) {
    return op.code == Builtin::DYNAMIC_UPDATE_SLICE && op.inputs[0] == before &&
           op.outputs[0] == after;
  };
  if (std::ranges::none_of(body.operators, updates)) return false;
  const std::vector<int> readers = body.countReaders();
  return readers[before] == 1 && readers[after] == 1;
}

}  // namespace

void updateBuffersInPlace(Program& program) {
  for (Subgraph& caller : program.subgraphs) {
    for (Operator& loop : caller.operators) {
      if (loop.code != Builtin::WHILE) continue;
      Subgraph& body = program.subgraphs[loop.options.getInt("body")];
      Subgraph& test = program.subgraphs[loop.options.getInt("cond")];
      const size_t count = loop.inputs.size();
      for (size_t i = 0; i < count; ++i) {
        // With no reader for the result, LiteRT would take B for the loop's input itself.
        if (!isOnlyUpdated(body, i) || caller.countReaders()[loop.outputs[i]] == 0) continue;
        body.inputs.push_back(body.outputs[i]);
        test.inputs.push_back(test.add({test.tensors[test.inputs[i]].type}));
        for (Ids* ids : {&body.outputs, &loop.inputs, &loop.outputs}) ids->push_back(Id{(*ids)[i]});
      }
    }
  }
}

}  // namespace cellfuse::tflite_writer
