#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "cellfuse/options.h"

namespace cellfuse::cli {

enum ExitStatus : uint8_t { kSuccess = 0, kCannotConvert = 1, kWrongUsage = 2 };

struct Command {
  enum class Verb : uint8_t { Convert, Inspect, Ops };

  Verb verb = Verb::Convert;
  std::string model;
  std::string output;
  std::string report;
  Options options;
  bool isReportHtml = false;
  bool isQuiet = false;

  std::string opsKey;  ///< Of the one set that `ops` lists; empty for all.
  bool opsAsMarkdown = false;
};

/// The command, or the status to exit with once help or a complaint has been printed.
std::variant<Command, ExitStatus> parseCommandLine(int argc, const char* const* argv);

/// What `cellfuse ops` prints: the set `key`, or all of them if it is empty.
std::string listSupported(const std::string& key, bool asMarkdown);

}  // namespace cellfuse::cli
