#include "support/wire.h"

namespace cellfuse {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

void appendVarint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

std::optional<WireField> take(std::string_view& bytes, bool mayBeCutShort) {
  std::string_view rest = bytes;
  const auto tag = takeVarint(rest);
  if (!tag || *tag >> 3 == 0) return std::nullopt;
  WireField field{.number = *tag >> 3, .delimited = (*tag & 7) == kDelimited};
  uint64_t size = 0;
  switch (*tag & 7) {
    case kVarint:
    case kDelimited: {
      const auto value = takeVarint(rest);
      if (!value) return std::nullopt;
      (field.delimited ? size : field.integer) = *value;
      break;
    }
    case kFixed64:
      size = 8;
      break;
    case kFixed32:
      size = 4;
      break;
    default:
      return std::nullopt;
  }
  if (size > rest.size() && !mayBeCutShort) return std::nullopt;
  field.payload = rest.substr(0, size);
  field.whole = bytes.substr(0, bytes.size() - rest.size() + field.payload.size());
  bytes.remove_prefix(field.whole.size());
  return field;
}

}  // namespace

std::optional<uint64_t> takeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::optional<WireField> takeField(std::string_view& bytes) { return take(bytes, false); }

std::optional<WireField> takePartialField(std::string_view& bytes) { return take(bytes, true); }

std::string fieldHeader(int number, uint64_t size) {
  std::string header;
  appendVarint(header, static_cast<uint64_t>(number) << 3 | kDelimited);
  appendVarint(header, size);
  return header;
}

}  // namespace cellfuse
