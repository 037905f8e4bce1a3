#pragma once

#include <string>
#include <string_view>

#include "files/file_tree.h"
#include "read/source.h"

namespace cellfuse {

/// Whether `bytes` start as an ONNX model does. A truncated model counts, so that readOnnx can say
/// what is wrong with it.
bool looksLikeOnnx(std::string_view bytes);

/// Reads an ONNX model. Weights are views of its file and of its external data, which is looked for
/// in the same folder.
Source readOnnx(FileTree& tree, const std::string& path, const ReadOptions& options);

/// The same from memory, where external data is refused.
Source readOnnx(const SharedBytes& file, const ReadOptions& options);

/// The paths of all the external data that a model at `path` names, even if it is cut short.
std::vector<std::string> externalDataOfOnnx(std::string_view bytes, const std::string& path);

}  // namespace cellfuse
