#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// A model without the bytes of its large tensors.
struct ExportedModel {
  /// The last initializers of its main graph have no data yet.
  onnx::ModelProto model;
  /// Theirs, in order.
  std::vector<Tensor> weights;

  onnx::TensorProto& initializerOf(size_t weight) {
    auto& all = *model.mutable_graph()->mutable_initializer();
    return all[static_cast<int>(all.size() - weights.size() + weight)];
  }
};

/// The opset must be able to say every node.
Result<ExportedModel> exportModel(const Graph& graph, int64_t opset);

}  // namespace cellfuse::onnx_writer
