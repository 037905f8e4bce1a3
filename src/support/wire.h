#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Just enough of protobuf's wire format to step around weights, which its parser and serialiser
// would copy.

namespace cellfuse {

struct WireField {
  uint64_t number = 0;
  bool delimited = false;    ///< A string or a message.
  uint64_t integer = 0;      ///< Of a varint.
  std::string_view payload;  ///< Of a delimited field.
  std::string_view whole;    ///< With the tag.
};

/// Takes a base-128 number off `bytes`.
std::optional<uint64_t> takeVarint(std::string_view& bytes);

/// Takes the first field off `bytes`. Nothing if it is malformed or cut short.
std::optional<WireField> takeField(std::string_view& bytes);

/// The same, but a field that is cut short has the bytes that are there. It serves to tell formats.
std::optional<WireField> takePartialField(std::string_view& bytes);

/// What precedes the `size` bytes of a delimited field.
std::string fieldHeader(int number, uint64_t size);

}  // namespace cellfuse
