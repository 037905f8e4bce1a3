#pragma once

#include "rewrite/builder.h"

namespace cellfuse::onnx_writer {

/// A node's first result in plain arithmetic, which has kernels for more types than the operator
/// has. Null if there is no such formula.
Value* formulaFor(Builder& b, const Node& node);

}  // namespace cellfuse::onnx_writer
