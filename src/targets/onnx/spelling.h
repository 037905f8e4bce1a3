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

/// An opset up to `newest` that can say every node, with a kernel in ONNX Runtime: `preferred`,
/// else the next higher one, else the next lower one. If `preferred` is demanded, it is that or a
/// refusal.
Result<int64_t> chooseOpset(const Graph& graph, int64_t preferred, int64_t newest, bool isDemanded);

}  // namespace cellfuse::onnx_writer
