#pragma once

#include <functional>
#include <string>

#include "cellfuse/options.h"
#include "support/result.h"

// Keeps what we write from replacing the model that we read.

namespace cellfuse {

/// What the user names as the source.
struct SourcePaths {
  std::string model;
  /// They may name weights and samples.
  const Options& options;
};

/// Refuses a `path` that is, or is a link to, one of the model's files or the samples.
/// `what` names it in the message, as in "--report".
Status checkSparesModel(const SourcePaths& source, const std::string& path, std::string_view what);

/// The same for a report, which must spare the result and its data too. `outputPath` may be empty.
Status checkReportPath(const std::string& reportPath, const SourcePaths& source,
                       const std::string& outputPath);

struct OutputPlan {
  /// The result takes the place of a model in its own format.
  bool isInPlace = false;
  /// For the weights of a result that needs a second file.
  std::string dataPath;
  /// For the header of a result that is source code. Empty for any other.
  std::string headerPath;
};

/// Refuses any other output that is one of the model's files.
Result<OutputPlan> planOutput(const SourcePaths& source, const std::string& outputPath,
                              Target target);

/// Runs `replace`, having given the file at `path` a second name. That name stays, and is told in
/// `warnings`, if the file was replaced.
Status keepingOriginal(const std::string& path, const std::function<Status()>& replace,
                       std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
