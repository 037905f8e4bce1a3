#pragma once

#include <string_view>

#include "support/result.h"

// Files that people mistake for a model that we read.

namespace cellfuse {

struct Lookalike {
  bool (*matches)(std::string_view bytes);
  std::string_view finding;
  std::string_view advice;

  /// "`subject` is ...", with what to do.
  Refusal refusal(Reason reason, std::string_view subject) const;
};

/// A pointer or an error page that stands where a file should be; null for anything else. No
/// weights start as these do.
const Lookalike* failedDownloadIn(std::string_view bytes);

/// What a file is that no reader claims; null if we cannot tell.
const Lookalike* lookalikeOf(std::string_view bytes);

/// For the zip archive that torch.save and torch.jit.save write.
const Lookalike& pyTorchFile();

}  // namespace cellfuse
