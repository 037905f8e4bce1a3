#pragma once

#include <memory>
#include <string>

#include "files/file_tree.h"
#include "read/keras/spec.h"

namespace cellfuse::keras {

/// A model with its weights, whichever kind of file it came from.
struct SavedKeras {
  std::string format;
  Version version;
  bool fromTheano = false;
  std::unique_ptr<Config> description;
  std::shared_ptr<LayerSpec> model;
};

SavedKeras loadKeras(FileTree& tree, const std::string& path);

}  // namespace cellfuse::keras
