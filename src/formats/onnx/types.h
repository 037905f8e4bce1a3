#pragma once

#include <onnx/onnx_pb.h>

#include "ir/type.h"

namespace cellfuse::onnx_format {

/// Unknown for a number that ONNX does not define.
DType dtypeFromOnnx(int64_t number);

Type typeFromOnnx(const onnx::TypeProto& proto);

/// Only constants and the user's own symbols are shown as sizes. A type that is opaque, or whose
/// dtype is unknown, gives an empty message.
onnx::TypeProto typeToOnnx(const Type& type);

/// The tensor type in `proto`, through any sequence or optional. Null if there is none.
onnx::TypeProto::Tensor* tensorTypeIn(onnx::TypeProto& proto);

}  // namespace cellfuse::onnx_format
