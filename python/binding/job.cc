#include "job.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "convert/overwriting.h"
#include "files/atomic_file.h"

namespace cellfuse::python {
namespace {

void replaceAll(std::string& text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

/// Temporary paths mean nothing to the caller, and differ from call to call.
void hideTemporaries(const Job& job, Report& report) {
  if (job.returnsBytes && !report.externalDataPath.empty()) {
    report.externalDataPath.clear();
    report.error = refuse(Reason::Limit, {}, "the weights pass 2 GB, and need a second file")
                       .note("give an output path");
  }
  if (job.returnsBytes && !report.resultPath.empty())
    report.resultPath = report.error ? "" : "<bytes>";
  if (!job.modelLabel) return;
  report.sourcePath = *job.modelLabel;
  const auto hide = [&](Diagnostic& diagnostic) {
    replaceAll(diagnostic.message, job.modelPath, report.sourcePath);
    for (std::string& note : diagnostic.notes) replaceAll(note, job.modelPath, report.sourcePath);
  };
  std::ranges::for_each(report.warnings, hide);
  if (report.error) hide(*report.error);
}

bool wantsHtml(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return extension == ".html" || extension == ".htm";
}

Status runInto(const Job& job, Report& report) {
  // Opened first, so that a report that cannot be written stops the conversion.
  std::vector<std::unique_ptr<AtomicFile>> files;
  for (const std::string& path : job.reportPaths) {
    CF_TRY(checkReportPath(path, {job.modelPath, job.options}, job.outputPath.value_or("")));
    CF_ASSIGN(files.emplace_back(), AtomicFile::create(path));
  }
  report = job.outputPath ? convert(job.modelPath, *job.outputPath, job.options)
                          : inspect(job.modelPath, job.options);
  hideTemporaries(job, report);
  if (report.error && report.error->reason == Reason::Usage) return ok();
  for (size_t i = 0; i < files.size(); ++i) {
    CF_TRY(files[i]->append(wantsHtml(job.reportPaths[i]) ? toHtml(report) : toJson(report)));
    CF_TRY(files[i]->commit());
  }
  return ok();
}

}  // namespace

Report run(const Job& job) {
  Report report{.sourcePath = job.modelLabel.value_or(job.modelPath)};
  if (const Status status = runInto(job, report); !status && !report.error)
    report.error = status.error();
  return report;
}

}  // namespace cellfuse::python
