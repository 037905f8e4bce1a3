#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "read/onnx/upgrade.h"

namespace cellfuse::onnx_reader {

/// Adds a subgraph's nodes where a builder stands, with its inputs bound to the given values, and
/// returns its outputs.
using InlineSubgraph =
    std::function<Values(Builder&, const onnx::GraphProto&, const Values& inputs)>;

/// Builds If, Loop, Scan and SequenceMap in the IR's form.
class ControlFlowReader {
 public:
  /// `proto` has the subgraphs, and `node` everything else.
  Values add(Builder& b, const SourceNode& node, const onnx::NodeProto& proto,
             const InlineSubgraph& inlineSubgraph);

 private:
  Values addLoop(Builder& b, const SourceNode& node, const onnx::GraphProto& body,
                 const InlineSubgraph& inlineSubgraph);

  /// Whether a loop's body is first read as if its states kept their ranks.
  bool assumeStableRanks_ = true;
};

}  // namespace cellfuse::onnx_reader
