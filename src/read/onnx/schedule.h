#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <string>
#include <vector>

#include "read/common/rejection.h"

namespace cellfuse::onnx_reader {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// A node's name, or else that of its first result, or else its operator.
std::string labelOf(const onnx::NodeProto& node);

/// The names that a graph reads from outside.
std::vector<std::string> freeNamesOf(const onnx::GraphProto& graph);

/// The nodes that `wanted` are computed from, in an order in which they can run: their own, if it
/// is one. The search stops at names that `isGiven` accepts.
std::vector<const onnx::NodeProto*> schedule(
    const NodeProtos& nodes, const std::vector<std::string>& wanted,
    const std::function<bool(const std::string&)>& isGiven);

}  // namespace cellfuse::onnx_reader
