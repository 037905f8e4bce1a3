#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "read/source.h"
#include "support/mapped_file.h"

// Reads .h5 files from Keras 1, 2 and 3, and .keras archives.

namespace cellfuse {

/// Whether `file` is HDF5 or a Keras archive, or `path` is such an archive unpacked.
bool looksLikeKeras(const SharedBytes& file, const std::string& path);

Result<Source> readKeras(const SharedBytes& file, const std::string& path,
                         const ReadOptions& options);

/// Each sorted.
struct KerasSupport {
  std::vector<std::string> layers;
  std::vector<std::string> activations;
  std::vector<std::string> kerasOps;       ///< The nodes of keras.ops, in Keras 3.
  std::vector<std::string> tensorFlowOps;  ///< TensorFlow functions used as layers, in Keras 2.
};
KerasSupport supportedByKerasReader();

}  // namespace cellfuse
