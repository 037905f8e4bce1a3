#pragma once

#include <string>
#include <string_view>

#include "read/source.h"
#include "support/mapped_file.h"

namespace cellfuse {

/// Whether `bytes` start as an ONNX model does. A truncated model counts, so that readOnnx can say
/// what is wrong with it.
bool looksLikeOnnx(std::string_view bytes);

/// Reads an ONNX model. External data is looked for in the folder of `path`, and is refused if
/// `path` is empty. Weights are views of `file` and of the mapped external data.
Result<Source> readOnnx(const SharedBytes& file, const std::string& path,
                        const ReadOptions& options);

}  // namespace cellfuse
