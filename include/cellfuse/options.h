#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace cellfuse {

/// The size of an axis: unknown, a number, or a name that stands for one number wherever it occurs.
using Size = std::variant<std::monostate, int64_t, std::string>;

struct ShapeOption {
  std::string input;
  std::vector<Size> sizes;  ///< None for a scalar.
};

struct Options {
  /// The tensors at which to cut the graph. Empty: the model's own, if that is unambiguous.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Overrides what the model declares. The last entry for an input wins.
  std::vector<ShapeOption> shapes;
  /// 13 or later. By default 17, or an ONNX source's own, raised only as needed.
  std::optional<int64_t> opset;
  /// Refuse rather than warn where the result would not be exact.
  bool strict = false;
  /// A folder in which to write the graph as text after each stage. Empty for none.
  std::string dumpFolder;
};

}  // namespace cellfuse
