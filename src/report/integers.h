#pragma once

#include <string>

#include "cellfuse/report.h"

// The words for a result that computes with integers. None of them is escaped.

namespace cellfuse::report {

/// "0.82% (41.7 dB)"
std::string shareOf(double error);
/// "error 0.82% (41.7 dB) on 40 samples", or that the source's integers were kept.
std::string outcomeOf(const IntegerInfo& integer);
/// "16 bits", "8 bits, with DIV in float" or "SQRT, DIV in float"
std::string arithmeticOf(const IntegerLayer& layer);
/// "i8, scale 0.0123, zero point -4"
std::string encodingOf(const IntegerPort& port);

}  // namespace cellfuse::report
