#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <tuple>

#include "read/onnx/schedule.h"

namespace cellfuse::onnx_reader {

/// "" for either spelling of the default domain.
inline std::string canonicalDomain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// A model's local functions.
class Functions {
 public:
  /// Refuses recursion, and calls that would expand to an unreasonable number of nodes.
  explicit Functions(const onnx::ModelProto& model);

  /// Null if the node is not a call.
  const onnx::FunctionProto* calledBy(const onnx::NodeProto& node) const;

 private:
  struct Extent {
    int64_t nodes = 0;
    int depth = 0;
  };
  using Extents = std::map<const onnx::FunctionProto*, std::optional<Extent>>;
  Extent measure(const NodeProtos& nodes, int depth, Extents& known) const;

  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> byName_;
};

/// The function's nodes, with the call's attributes, or their defaults, in place of references.
NodeProtos instantiate(const onnx::FunctionProto& function, const onnx::NodeProto& call);

}  // namespace cellfuse::onnx_reader
