#include <unistd.h>

#include <csignal>
#include <iostream>

#include "cellfuse/cellfuse.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "convert/overwriting.h"
#include "files/atomic_file.h"
#include "support/text.h"

namespace cellfuse::cli {
namespace {

/// Opened before the work starts, so that a report that cannot be written stops the conversion.
Result<std::unique_ptr<AtomicFile>> openReport(const Command& command) {
  if (command.report.empty()) return std::unique_ptr<AtomicFile>();
  CF_TRY(checkReportPath(command.report, {command.model, command.options}, command.output));
  return AtomicFile::create(command.report);
}

Status writeReport(const Command& command, AtomicFile& file, const Report& report) {
  CF_TRY(file.append(command.isReportHtml ? toHtml(report) : toJson(report)));
  return file.commit();
}

ExitStatus fail(const Command& command, const Diagnostic& error) {
  std::cerr << problemsOf({.sourcePath = command.model, .error = error}, colourFor(STDERR_FILENO));
  return error.reason == Reason::Usage ? kWrongUsage : kCannotConvert;
}

Report run(const Command& command) {
  Options options = command.options;
  std::optional<Progress> progress;
  if (!options.onProgress && !command.isQuiet && isTerminal(STDERR_FILENO)) {
    progress.emplace();
    options.onProgress = [&](std::string_view stage, int64_t nodes) {
      progress->reach(stage, nodes);
    };
  }
  return command.verb == Command::Verb::Convert ? convert(command.model, command.output, options)
                                                : inspect(command.model, options);
}

ExitStatus execute(const Command& command) {
  if (command.verb == Command::Verb::Ops) {
    std::cout << listSupported(command.opsKey, command.opsAsMarkdown);
    return kSuccess;
  }
  const auto reportFile = openReport(command);
  if (!reportFile) return fail(command, reportFile.error());
  const Report report = run(command);
  if (report.error && report.error->reason == Reason::Usage) return fail(command, *report.error);

  const Status reported = *reportFile ? writeReport(command, **reportFile, report) : ok();
  // The summary must not end up inside a model or a report that goes to standard output.
  const bool outputIsTaken = command.output == "/dev/stdout" || command.report == "/dev/stdout";
  if (!report.error && !command.isQuiet)
    (outputIsTaken ? std::cerr : std::cout)
        << summaryOf(report, colourFor(outputIsTaken ? STDERR_FILENO : STDOUT_FILENO))
        << std::flush;
  std::cerr << problemsOf(report, colourFor(STDERR_FILENO));
  if (!reported) return fail(command, reported.error());
  return report.error ? kCannotConvert : kSuccess;
}

}  // namespace
}  // namespace cellfuse::cli

int main(int argc, char** argv) {
  using namespace cellfuse::cli;
  // Past a limit on file sizes, let the write fail, so that it is reported and cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const auto parsed = parseCommandLine(argc, argv);
    if (const auto* command = std::get_if<Command>(&parsed)) return execute(*command);
    return std::get<ExitStatus>(parsed);
  } catch (const std::exception& error) {
    std::cerr << "cellfuse: error [internal]\n  " << cellfuse::printable(error.what()) << '\n';
    return kCannotConvert;
  }
}
