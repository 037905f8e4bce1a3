#pragma once

#include <functional>
#include <string>

#include "files/atomic_file.h"

namespace cellfuse {

/// A model, and a file of data beside it that the model refers to by name.
struct FilePair {
  std::string modelPath;
  std::string dataPath;
  /// The model's bytes, if its data has this name.
  std::function<std::string(const std::string& dataName)> model;
  std::function<Status(AtomicFile&)> writeData;
};

/// Wherever this is stopped, the model at `modelPath` is the earlier one or the new one, and the
/// file that it refers to holds that model's own data.
Status writeFilePair(const FilePair& pair);

}  // namespace cellfuse
