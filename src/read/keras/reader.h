#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/file_tree.h"
#include "read/source.h"

// Reads .h5 files from Keras 1, 2 and 3, and .keras archives.

namespace cellfuse {

bool looksLikeHdf5(std::string_view bytes);

/// Whether `path` is an HDF5 file, or a folder with the members of a Keras archive.
bool isKerasModel(FileTree& tree, const std::string& path);

/// Those members, if it is a folder.
std::vector<std::string> pathsOfKeras(const std::string& path);

Source readKeras(FileTree& tree, const std::string& path, const ReadOptions& options);

/// Each sorted.
struct KerasSupport {
  std::vector<std::string> layers;
  std::vector<std::string> activations;
  std::vector<std::string> kerasOps;       ///< The nodes of keras.ops, in Keras 3.
  std::vector<std::string> tensorFlowOps;  ///< TensorFlow functions used as layers, in Keras 2.
};
KerasSupport supportedByKerasReader();

}  // namespace cellfuse
