#pragma once

#include <optional>
#include <string>

#include "files/file_tree.h"

// From whatever the user names to the files of a model.

namespace cellfuse::tf {

enum class Container : uint8_t { GraphDef, MetaGraph, SavedModel };

struct ModelFiles {
  Container container = Container::GraphDef;
  bool isText = false;
  std::string graph;
  /// The prefix of the files that hold the variables. Empty for a GraphDef.
  std::string checkpoint;
};

/// Nothing if `path` is not TensorFlow's. It refuses one that is, but leads to no graph.
std::optional<ModelFiles> locateModel(FileTree& tree, const std::string& path);

}  // namespace cellfuse::tf
