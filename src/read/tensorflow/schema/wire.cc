#include "read/tensorflow/schema/wire.h"

namespace cellfuse::tf {

std::optional<uint64_t> takeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::optional<WireField> takeField(std::string_view& bytes) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  const std::optional<uint64_t> tag = takeVarint(bytes);
  if (!tag || *tag < 8) return std::nullopt;
  const uint64_t type = *tag & 7;
  std::optional<uint64_t> size;
  if (type == kVarint && takeVarint(bytes)) size = 0;
  if (type == kFixed64) size = 8;
  if (type == kFixed32) size = 4;
  if (type == kDelimited) size = takeVarint(bytes);
  if (!size) return std::nullopt;
  const WireField field{*tag >> 3, type == kDelimited, bytes.substr(0, *size),
                        *size > bytes.size()};
  bytes.remove_prefix(field.payload.size());
  return field;
}

}  // namespace cellfuse::tf
