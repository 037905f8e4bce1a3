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
  std::string bytes;         ///< The model, from serializeOnnx only.
};

/// Refuses an opset that cannot be written, before any work is done.
Status checkOnnxOptions(const OnnxWriteOptions& options);

/// Writes a model that has passed ONNX's full checker, whole or not at all. Of cellfuse's own
/// operators only cf.Flip may be left. The graph is rewritten for the opset, and is of no further
/// use.
Result<WrittenOnnx> writeOnnx(Graph& graph, const std::string& path,
                              const OnnxWriteOptions& options = {});

/// The same into memory, where a model that needs external data is refused.
Result<WrittenOnnx> serializeOnnx(Graph& graph, const OnnxWriteOptions& options = {});

/// Everything that writeOnnx does short of writing.
Result<WrittenOnnx> rehearseOnnx(Graph& graph, const OnnxWriteOptions& options = {});

}  // namespace cellfuse
