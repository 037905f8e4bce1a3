#include "support/text.h"

#include <fmt/core.h>

#include <bit>
#include <cstdint>

namespace cellfuse {
namespace {

/// The bytes of the first character, or 0 if it is not valid UTF-8 or not harmless.
size_t harmlessPrefix(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte >> 6 != 2) return 0;
    code = code << 6 | (byte & 0x3FU);
  }
  // The first also leaves out the C1 controls.
  constexpr uint32_t kSmallest[] = {0xA0, 0x800, 0x10000};
  const bool isSurrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool breaksOrReorders =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  const bool isValid = code >= kSmallest[length - 2] && code <= 0x10FFFF && !isSurrogate;
  return isValid && !breaksOrReorders ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = harmlessPrefix(text);
    if (length == 0) shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    shown += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return shown;
}

}  // namespace cellfuse
