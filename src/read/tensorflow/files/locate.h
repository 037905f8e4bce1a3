#pragma once

#include <optional>
#include <string>
#include <vector>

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

/// The container and the format of a graph, without the paths.
std::optional<ModelFiles> identify(std::string_view bytes);

/// Nothing if `path` is not TensorFlow's. It refuses one that is, but leads to no graph.
std::optional<ModelFiles> locateModel(FileTree& tree, const std::string& path);

/// The files and folders that the model at `path` has or may have.
std::vector<std::string> pathsOfModel(FileTree& tree, const std::string& path);

}  // namespace cellfuse::tf
