#pragma once

#include "read/tflite/model.h"
#include "rewrite/builder.h"

// Between a tensor's stored integers and the real numbers that the IR computes with. All leave a
// tensor that is not quantised alone.

namespace cellfuse::lite {

Result<Value*> dequantized(Builder& b, Value* stored, const TensorEntry& tensor);
Result<Value*> quantized(Builder& b, Value* real, const TensorEntry& tensor);

/// Limits the result of `op` to what `tensor` can hold, where a model may count on that: converters
/// leave out an activation that the range implies.
Value* saturated(Builder& b, Value* real, const TensorEntry& tensor, const OperatorEntry& op,
                 const Values& inputs);

}  // namespace cellfuse::lite
