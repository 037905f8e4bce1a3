#pragma once

#include <string_view>

namespace google::protobuf {
class Message;
}

namespace cellfuse::tf {

/// Parses protobuf's binary format. The elements of large tensors are not copied: the message says
/// where in `bytes` they lie. False if the bytes are cut short or damaged.
[[nodiscard]] bool parseBinary(std::string_view bytes, google::protobuf::Message& message);

/// Parses protobuf's text format, skipping the fields that our schema lacks.
void parseText(std::string_view text, google::protobuf::Message& message);

/// The first word of a file in the text format; empty if it does not begin like one.
std::string_view firstTextField(std::string_view text);

}  // namespace cellfuse::tf
