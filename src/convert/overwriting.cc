#include "convert/overwriting.h"

#include <algorithm>
#include <filesystem>

#include "convert/find_model.h"
#include "files/atomic_file.h"
#include "files/source_code.h"
#include "read/onnx/reader.h"
#include "read/tflite/reader.h"

namespace cellfuse {
namespace {

namespace fs = std::filesystem;

bool isSameFile(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error);
}

bool holds(const fs::path& fileOrFolder, const fs::path& file) {
  std::error_code error;
  // A link might lead to any folder, however large.
  if (fs::is_symlink(fileOrFolder, error)) return isSameFile(fileOrFolder, file);
  for (fs::recursive_directory_iterator entry(fileOrFolder, error), end; !error && entry != end;
       entry.increment(error))
    if (isSameFile(*entry, file)) return true;
  return isSameFile(fileOrFolder, file);
}

bool belongsTo(const SourcePaths& source, const std::string& path) {
  const auto isPartOf = [&](const std::string& named) {
    return !named.empty() &&
           std::ranges::any_of(pathsOf(findOnDisk(named)),
                               [&](const std::string& own) { return holds(own, path); });
  };
  std::error_code error;
  return fs::is_regular_file(path, error) &&
         (isPartOf(source.model) || isPartOf(source.options.weights));
}

/// Through a link it would be a download cache's store that is written.
bool isInPlace(const std::string& modelPath, const std::string& outputPath, Target target) {
  std::error_code error;
  if (target == Target::C || !isSameFile(modelPath, outputPath) ||
      fs::is_symlink(outputPath, error))
    return false;
  const Result<SharedBytes> file = mapFile(modelPath);
  if (!file) return false;
  const bool isTflite = looksLikeTflite(file->view);
  return writesOnnx(target) ? !isTflite && looksLikeOnnx(file->view) : isTflite;
}

/// NAME.h for NAME.c, NAME.cc or NAME.cpp.
std::string headerPathOf(const std::string& outputPath) {
  return namesSourceCode(outputPath) ? fs::path(outputPath).replace_extension(".h").string() : "";
}

/// The first of PATH.SUFFIX, PATH.1.SUFFIX, ... that names nothing.
std::string unusedPath(const std::string& path, std::string_view suffix) {
  std::string unused = fmt::format("{}.{}", path, suffix);
  std::error_code error;
  for (int number = 1; fs::exists(fs::symlink_status(unused, error)); ++number)
    unused = fmt::format("{}.{}.{}", path, number, suffix);
  return unused;
}

}  // namespace

Status checkSparesModel(const SourcePaths& source, const std::string& path, std::string_view what) {
  if (isSameFile(source.options.calibration, path))
    return refuse(Reason::Usage, {}, "{} would overwrite {}, which has the calibration samples",
                  what, path)
        .note("choose another name");
  if (!belongsTo(source, path)) return ok();
  return refuse(Reason::Usage, {}, "{} would overwrite {}, which is the model or a part of it",
                what, path)
      .note("choose another name");
}

Status checkReportPath(const std::string& reportPath, const SourcePaths& source,
                       const std::string& outputPath) {
  const std::string report = AtomicFile::destinationOf(reportPath);
  if (report == "/dev/null") return ok();
  for (const std::string& other :
       {source.model, outputPath, outputPath + ".data", unusedPath(outputPath, "data"),
        unusedPath(outputPath, "orig"), headerPathOf(outputPath)})
    if (report == AtomicFile::destinationOf(other))
      return refuse(Reason::Usage, {}, "--report would overwrite the model or the result");
  return checkSparesModel(source, reportPath, "--report");
}

Result<OutputPlan> planOutput(const SourcePaths& source, const std::string& outputPath,
                              Target target) {
  OutputPlan plan{isInPlace(source.model, outputPath, target), outputPath + ".data",
                  headerPathOf(outputPath)};
  if (!plan.isInPlace) CF_TRY(checkSparesModel(source, outputPath, "the result"));
  CF_TRY(checkSparesModel(source, plan.headerPath, "the result's header"));
  if (plan.isInPlace || belongsTo(source, plan.dataPath))
    plan.dataPath = unusedPath(outputPath, "data");
  return plan;
}

Status keepingOriginal(const std::string& path, const std::function<Status()>& replace,
                       std::vector<Diagnostic>& warnings) {
  const std::string kept = unusedPath(path, "orig");
  std::error_code cannotLink;
  fs::create_hard_link(path, kept, cannotLink);
  if (cannotLink) {
    CF_ASSIGN(const SharedBytes original, mapFile(path));
    CF_TRY(writeFileAtomically(kept, original.view));
  }
  Status status = replace();
  if (std::error_code error; isSameFile(path, kept)) {
    fs::remove(kept, error);
  } else {
    warnings.push_back(
        warning(Reason::Usage, {}, "the output is the model itself, which is kept as {}", kept));
  }
  return status;
}

}  // namespace cellfuse
