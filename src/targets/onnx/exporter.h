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
  /// Says where the data of a weight lies.
  void storeElsewhere(size_t weight, const Metadata& place);
};

/// The opset must be able to say every node.
Result<ExportedModel> exportModel(const Graph& graph, int64_t opset);

// ONNX's own inference and checker. Neither reads the weights.

/// Completes the types of outputs that our own inference left open.
Status completeOutputs(ExportedModel& exported, const Graph& graph);

/// Runs ONNX's full checker, after which the model is no longer fit to be written.
Status runChecker(ExportedModel& exported, const Graph& graph);

}  // namespace cellfuse::onnx_writer
