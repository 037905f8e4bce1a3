#pragma once

#include <cmath>

#include "rewrite/term.h"

namespace cellfuse {

/// The scalar 1 if `mayRun`. Otherwise an index is out of range, which stops ONNX Runtime and
/// LiteRT. The runtimes that do not check an index get NaN.
inline Term oneOrFailure(const Term& mayRun) {
  Builder& b = mayRun.builder();
  const Term one(b, b.constant(Tensor::filled(DType::F32, {1}, 1)));
  const Term picked = one.apply(Op::Gather, mayRun.apply(Op::Not).cast(DType::I32).unsqueeze({0}));
  return {b, b.reshape(picked.keptWhere(mayRun, NAN), {})};
}

}  // namespace cellfuse
