#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "files/mapped_file.h"
#include "ir/tensor.h"
#include "read/common/rejection.h"

// CNTK's container: a protobuf of nested dictionaries, vectors and tagged values. Each level is
// decoded when it is asked for, so weights stay views of the file and nesting costs no stack.

namespace cellfuse::cntk {

class Dictionary;

/// Stands for a size that CNTK infers, or leaves free until it sees data.
inline constexpr int64_t kOpenSize = -1;

struct Axis {
  enum class Kind : uint8_t { Static, PastLastStatic, AllStatic, All, Batch, Sequence, Unknown };
  Kind kind = Kind::Unknown;
  /// Of a static axis. 0 is the one that varies fastest, and -1 the slowest.
  int64_t index = 0;
  std::string name;
};

/// An array whose elements may lie elsewhere.
struct StoredArray {
  int64_t dataType = 0;
  bool isDense = true;
  Ints shape;
  std::string_view elements;
};

/// One tagged value. Each accessor gives nothing if the value is absent, damaged or of another
/// type.
class Entry {
 public:
  Entry() = default;
  explicit Entry(std::string_view message);

  explicit operator bool() const { return field_ != 0; }
  /// Of a bool too.
  std::optional<int64_t> integer() const;
  std::optional<double> real() const;
  std::optional<std::string> text() const;
  /// Slowest axis first, as CNTK's Python API shows it; the file has the reverse.
  std::optional<Ints> shape() const;
  std::optional<Axis> axis() const;
  std::optional<std::vector<Entry>> list() const;
  std::optional<Dictionary> dictionary() const;
  std::optional<StoredArray> array() const;

 private:
  uint64_t field_ = 0;
  uint64_t integer_ = 0;
  std::string_view payload_;
};

class Dictionary {
 public:
  static std::optional<Dictionary> parse(std::string_view message);
  Entry operator[](std::string_view key) const;

 private:
  std::vector<std::pair<std::string_view, Entry>> entries_;
};

/// A file's outermost dictionary. In a file above 2 GB the arrays' elements follow it, in order.
struct Container {
  Dictionary root;
  std::string_view trailingData;
};

/// Whether the bytes start as a container does. They may be cut short.
bool startsLikeContainer(std::string_view bytes);
Container openContainer(std::string_view bytes);

}  // namespace cellfuse::cntk
