#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "support/result.h"

namespace cellfuse {

/// Read-only bytes and whatever keeps them alive. Tensors can be views into them.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static SharedBytes fromString(std::string bytes);
};

/// Maps a regular file into memory.
Result<SharedBytes> mapFile(const std::string& path);

/// If `bytes` are in a mapped file, gives back the memory that it takes. They stay readable.
void releasePages(const SharedBytes& bytes);

}  // namespace cellfuse
