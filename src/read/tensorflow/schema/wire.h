#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// Steps over protobuf's binary format without copying it, and without protobuf's limit of 2 GB.

namespace cellfuse::tf {

/// Removes a base-128 number from the front of `bytes`.
std::optional<uint64_t> takeVarint(std::string_view& bytes);

struct WireField {
  uint64_t number = 0;
  bool isDelimited = false;
  /// Of a delimited field. It is shorter than declared if the bytes end early.
  std::string_view payload;
  bool isCutShort = false;
};

/// Removes one field from the front of `bytes`.
std::optional<WireField> takeField(std::string_view& bytes);

}  // namespace cellfuse::tf
