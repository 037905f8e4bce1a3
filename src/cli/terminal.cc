#include "cli/terminal.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace cellfuse::cli {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

bool isTerminal(int descriptor) { return isatty(descriptor) != 0 && variable("TERM") != "dumb"; }

Colour colourFor(int descriptor) {
  return isTerminal(descriptor) && variable("NO_COLOR").empty() ? Colour::On : Colour::Off;
}

}  // namespace cellfuse::cli
