#pragma once

#include <cstdint>
#include <string>

#include "cellfuse/report.h"

namespace cellfuse {

enum class Colour : uint8_t { Off, On };

// As in cellfuse/report.h, for a terminal that may show colours.
std::string summaryOf(const Report& report, Colour colour);
std::string problemsOf(const Report& report, Colour colour);

}  // namespace cellfuse
