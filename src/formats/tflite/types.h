#pragma once

#include <optional>

#include "formats/tflite/schema_generated.h"
#include "ir/dtype.h"

namespace cellfuse::tflite {

/// Unknown for resources, lists, and the types that are narrower than ours.
DType dtypeOf(TensorType type);
std::optional<TensorType> tensorTypeOf(DType dtype);

}  // namespace cellfuse::tflite
