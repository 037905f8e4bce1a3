#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cellfuse::fuzz {

/// A protobuf message, a JSON document or a text, in one form for one mutator.
struct Tree {
  enum class Kind : uint8_t {
    Record,   ///< Its children have labels of their own.
    List,     ///< Its children are alike.
    Integer,  ///< In `integer`.
    Real,     ///< In `real`.
    Word,     ///< Text, in `bytes`.
    Bytes,    ///< Anything else, in `bytes`.
  };

  /// A field's number, a key or a token's class. Trees under the same labels can replace each
  /// other.
  std::string label;
  Kind kind = Kind::Record;
  int64_t integer = 0;
  double real = 0;
  std::string bytes;
  std::vector<Tree> children;
};

struct Syntax {
  std::optional<Tree> (*parse)(std::string_view);
  std::string (*print)(const Tree&);
};

/// Without a schema: a field counts as a message if it parses as one and is not text.
extern const Syntax kProtobuf;
extern const Syntax kJson;
/// Lines of tokens: the text IR and protobuf's text format.
extern const Syntax kLines;
/// A checkpoint's index, whose values are protobuf messages. It is printed with right checksums.
extern const Syntax kSortedTable;

std::string varintOf(uint64_t number);

}  // namespace cellfuse::fuzz
