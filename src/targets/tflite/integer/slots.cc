#include "targets/tflite/integer/slots.h"

namespace cellfuse::tflite_writer::integer {

Operator clearingOf(Subgraph& subgraph, Id variable, Runtime runtime) {
  const Slot& state = subgraph.tensors[variable];
  Ints sizes;
  for (const Dim& size : state.type.shape.dims())
    sizes.push_back(size.isConstant() ? size.value() : 1);
  const Tensor shape = Tensor::fromInts(DType::I32, {std::ssize(sizes)}, sizes);
  const Tensor zero =
      Tensor::scalar(state.type.dtype, state.isQuantized() ? gridOf(state).zero : 0);
  const Id shapeId = subgraph.add({.type = Type::of(shape), .data = shape});
  const Id zeroId = subgraph.add({.type = Type::of(zero),
                                  .data = zero,
                                  .scales = state.scales,
                                  .zeroPoints = state.zeroPoints});
  // Micro's FILL has no 16 bits. LiteRT would broadcast a constant only once.
  if (runtime == Runtime::Micro && state.type.dtype == DType::I16)
    return {Builtin::BROADCAST_TO, {zeroId, shapeId}, {variable}};
  return {Builtin::FILL, {shapeId, zeroId}, {variable}};
}

}  // namespace cellfuse::tflite_writer::integer
