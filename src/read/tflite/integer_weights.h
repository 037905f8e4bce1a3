#pragma once

#include "read/tflite/ops/lowering.h"

namespace cellfuse::lite {

/// Gives the products that `call` was lowered to, from `first` on, their weights as integers behind
/// a DequantizeLinear. ONNX Runtime would quantise float weights between such operators anew, with
/// scales of its own.
void restoreIntegerWeights(const Call& call, Node* first);

}  // namespace cellfuse::lite
