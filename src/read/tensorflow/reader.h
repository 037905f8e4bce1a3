#pragma once

#include <string>
#include <vector>

#include "read/source.h"

// Reads what TensorFlow saves: a GraphDef, a SavedModel or a checkpoint with its .meta file, each
// in the binary or the text format.

namespace cellfuse {

/// Whether `path` is such a file, a folder that holds one, one of a model's other files, or a
/// checkpoint's prefix.
bool isTensorFlowModel(const std::string& path);

/// The weights stay views of the mapped files.
Result<Source> readTensorFlow(const std::string& path, const ReadOptions& options);

/// Sorted.
std::vector<std::string> supportedTensorFlowOps();

}  // namespace cellfuse
