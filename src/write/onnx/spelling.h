#pragma once

#include "ir/graph.h"

namespace cellfuse::onnx_writer {

/// A node's operands and attributes as one opset wants them.
struct Spelling {
  Values operands;
  Attributes attrs;
  /// Which results are optional and unused.
  std::vector<bool> omitted;
};

/// Refuses with Reason::Opset if the opset cannot say what the node does.
Result<Spelling> spell(const Node& node, int64_t opset);

/// The first opset from `first` to `last` that can say every node.
Result<int64_t> chooseOpset(const Graph& graph, int64_t first, int64_t last);

}  // namespace cellfuse::onnx_writer
