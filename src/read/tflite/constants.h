#pragma once

#include "read/tflite/model.h"

namespace cellfuse::lite {

/// The real numbers that a tensor's data stand for: dense, and in float32 if they are quantised.
/// Others stay a view of the file. With `isSigned`, uint8 data hold symmetric int8 numbers, as the
/// weights of the first dynamic-range models do.
Tensor constantOf(const Model& model, const Subgraph& graph, const TensorEntry& tensor,
                  bool isSigned = false);

}  // namespace cellfuse::lite
