#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cellfuse/cellfuse.h"

namespace cellfuse::python {

/// One call of convert() or inspect().
struct Job {
  std::string modelPath;
  /// What to call a model that came as an object, and whose path is a temporary one.
  std::optional<std::string> modelLabel;
  /// Nothing for inspect().
  std::optional<std::string> outputPath;
  /// The output is a temporary file, whose bytes the caller gets.
  bool returnsBytes = false;
  std::vector<std::string> reportPaths;
  Options options;
};

/// Runs the job and writes its reports. Needs no GIL.
Report run(const Job& job);

}  // namespace cellfuse::python
