#include "report/integers.h"

#include <fmt/ranges.h>

#include <cmath>

#include "report/phrases.h"

namespace cellfuse::report {

std::string shareOf(double error) {
  if (error == 0) return "0";
  const int decimals = error < 1e-3 ? 4 : 2;
  return fmt::format("{:.{}f}% ({:.1f} dB)", 100 * error, decimals, -20 * std::log10(error));
}

std::string outcomeOf(const IntegerInfo& integer) {
  if (integer.samples == 0) return "the source's own operators and scales are kept";
  return fmt::format("error {} on {}", shareOf(integer.error), counted(integer.samples, "sample"));
}

std::string arithmeticOf(const IntegerLayer& layer) {
  const std::string floats = fmt::format("{} in float", fmt::join(layer.floatOperators, ", "));
  if (layer.bits == 0) return floats;
  return fmt::format("{} bits{}", layer.bits,
                     layer.floatOperators.empty() ? "" : ", with " + floats);
}

std::string encodingOf(const IntegerPort& port) {
  return fmt::format("{}, scale {}, zero point {}", port.dtype, static_cast<float>(port.scale),
                     port.zeroPoint);
}

}  // namespace cellfuse::report
