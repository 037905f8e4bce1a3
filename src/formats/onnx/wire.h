#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Just enough of protobuf's wire format to step around weights, which its parser and serialiser
// would copy.

namespace cellfuse::onnx_format {

struct WireField {
  uint64_t number = 0;
  bool delimited = false;    ///< A string or a message.
  uint64_t integer = 0;      ///< Of a varint.
  std::string_view payload;  ///< Of a delimited field.
  std::string_view whole;    ///< With the tag.
};

/// Takes the first field off `bytes`. Nothing if it is malformed or cut short.
std::optional<WireField> takeField(std::string_view& bytes);

/// What precedes the `size` bytes of a delimited field.
std::string fieldHeader(int number, uint64_t size);

}  // namespace cellfuse::onnx_format
