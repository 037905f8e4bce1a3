#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ir/graph.h"

namespace cellfuse {

struct OnnxWriteOptions {
  /// Exactly this opset, or a refusal. By default 17, or an ONNX source's own, changed as needed.
  std::optional<int64_t> opset;
  /// A model of more bytes than this keeps its weights in a second file. Protobuf cannot read
  /// a larger one.
  int64_t largestFile = (int64_t{1} << 31) - 1;
  /// Of that file, in the model's folder. By default the model's with ".data" appended.
  std::string dataPath;
};

struct WrittenOnnx {
  int64_t opset = 0;
  std::string externalData;  ///< The path of the second file; empty if there is none.
};

/// Refuses an opset that cannot be written, before any work is done.
Status checkOpset(std::optional<int64_t> opset);

/// That opset, or the default one for this graph.
int64_t preferredOpsetOf(const Graph& graph, std::optional<int64_t> asked);

/// Writes a lowered graph that has passed ONNX's full checker, whole or not at all. If `path` is
/// null, it does everything short of that.
Result<WrittenOnnx> writeOnnx(Graph& graph, const std::string* path,
                              const OnnxWriteOptions& options = {});

}  // namespace cellfuse
