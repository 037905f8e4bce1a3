#pragma once

#include <string>
#include <vector>

#include "files/mapped_file.h"
#include "read/source.h"

namespace cellfuse {

bool looksLikeTflite(std::string_view bytes);

/// Weights that need no rearranging stay views of `file`.
Source readTflite(const SharedBytes& file, const ReadOptions& options);

/// The keys of the model's signatures, in order; none if the file cannot be read.
std::vector<std::string> tfliteSignatures(const SharedBytes& file);

/// The builtins, sorted.
std::vector<std::string> supportedTfliteOps();

}  // namespace cellfuse
