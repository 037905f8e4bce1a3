#include <algorithm>
#include <new>

#include "cellfuse/cellfuse.h"
#include "convert/blame.h"
#include "convert/calibration.h"
#include "convert/choose_target.h"
#include "convert/conversion.h"
#include "convert/overwriting.h"
#include "convert/read_options.h"
#include "ir/size_names.h"
#include "support/limits.h"
#include "support/standard_environment.h"

namespace cellfuse {
namespace {

/// Writes nothing if `outputPath` is null.
Status run(const std::string* outputPath, const Options& options, Illustrator& illustrator,
           Report& report) {
  CF_ASSIGN(report.target, targetOf(outputPath, options));
  CF_TRY(checkCalibrationOptions(options, report.target));
  CF_ASSIGN(std::unique_ptr<targets::Target> target, targets::makeTarget(options, report));
  if (outputPath && outputPath->empty())
    return refuse(Reason::Usage, {}, "the output's name is empty");
  if (options.stopAfter && (options.dumpFolder.empty() || *options.stopAfter < 1))
    return refuse(Reason::Usage, {}, "--stop-after takes a number from 1 on, and needs --dump-ir");
  if (!options.timeAxes.empty() && !options.stream)
    return refuse(Reason::Usage, {}, "--time-axis needs --stream");
  CF_ASSIGN(const ReadOptions read, readOptionsFor(options, target->abilities));
  OutputPlan plan;
  if (outputPath) {
    CF_ASSIGN(plan, planOutput({report.sourcePath, options}, *outputPath, report.target));
  }
  const Report blank = report;
  for (bool opensCalls = target->abilities.hasResizableCalls;; opensCalls = false) {
    Conversion conversion(options, *target, illustrator, report, opensCalls);
    const Status status =
        conversion.run({outputPath, plan.dataPath, plan.headerPath}, plan.isInPlace, read);
    if (status) break;
    if (!conversion.hasOpenedCalls() || status.error().reason == Reason::Stopped) return status;
    // The user asked for a fixed length, which may still work (convert/open_calls.h).
    report = blank;
    illustrator = Illustrator(options.pictures);
    CF_ASSIGN(target, targets::makeTarget(options, report));
  }
  if (outputPath) report.resultPath = *outputPath;
  report.headerPath = plan.headerPath;
  return ok();
}

Report runGuarded(const std::string& modelPath, const std::string* outputPath,
                  const Options& options) {
  const StandardEnvironment environment;
  Report report{.sourcePath = modelPath};
  try {
    const Allowance allowance;
    Illustrator illustrator(options.pictures);
    if (const Status status = run(outputPath, options, illustrator, report); !status)
      report.error = status.error();
    illustrator.addPicturesTo(report);
  } catch (const Refused& refused) {
    report.error = refused.refusal;
  } catch (const std::bad_alloc&) {
    report.error = refuse(Reason::Limit, {}, "there is not enough memory");
  } catch (const std::exception& error) {
    report.error = refuse(Reason::Internal, {}, "{}", error.what())
                       .note("this is a bug in cellfuse; please report it, with the model");
  }
  const auto showNumbers = [](Diagnostic& found) {
    found.message = unpinned(found.message);
    for (std::string& note : found.notes) note = unpinned(note);
  };
  if (report.error) showNumbers(*report.error);
  std::ranges::for_each(report.warnings, showNumbers);
  for (Layer& layer : report.layers)
    if (layer.refusal) showNumbers(*layer.refusal);
  return report;
}

Report runAndBlame(const std::string& modelPath, const std::string* outputPath,
                   const Options& options) {
  Report report = runGuarded(modelPath, outputPath, options);
  blameOptions(report, options);
  return report;
}

}  // namespace

Report convert(const std::string& modelPath, const std::string& outputPath,
               const Options& options) {
  return runAndBlame(modelPath, &outputPath, options);
}

Report inspect(const std::string& modelPath, const Options& options) {
  return runAndBlame(modelPath, nullptr, options);
}

std::string_view version() { return CELLFUSE_VERSION; }

}  // namespace cellfuse
