#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"

// What every reader is given and what it returns.

namespace cellfuse {

struct InputShape {
  std::string name;
  Shape shape;
};

/// Numbers as they were written, in int64 or float64.
struct InputValue {
  std::string name;
  Tensor numbers;
};

struct ReadOptions {
  /// Where to cut the graph. Empty: the model's own, if that is unambiguous.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Overrides what the file declares. The last entry for an input wins.
  std::vector<InputShape> shapes;
  /// Refuse a source whose quantised kernels the graph can only approximate.
  bool strict = false;
  /// Leave out a quantised source's rounding and saturation.
  bool dequantize = false;

  /// Which graph of a SavedModel to read. Empty: its only one, or the one tagged "serve".
  std::vector<std::string> tags;
  /// Which of its signatures. Empty: its only one, or "serving_default".
  std::string signature;
  /// A PlaceholderWithDefault is an input if `inputs`, the signature or `ignoreDefault` names it,
  /// unless `useDefault` does. Otherwise it has its default value.
  std::vector<std::string> useDefault;
  std::vector<std::string> ignoreDefault;

  /// Is told if `shapes` contradicts what the file declares, perhaps more than once. May be empty.
  std::function<void(const Diagnostic&)> onOverride;
  /// Gives the shape that counts as requested for an input, from those that the file declares and
  /// that `shapes` asks for. May be empty.
  std::function<Shape(const std::string& input, const Shape& declared, const Shape& requested)>
      holdSizes;
  /// Gives the shape with which a fed tensor is read, which may have symbols for numbers. May be
  /// empty.
  std::function<Shape(const std::string& input, const Type&)> openSizes;
  /// State that the source keeps between calls starts from its saved value at each call. Otherwise
  /// the graph hands it out (ir/kept_state.h).
  bool resetState = false;
  /// The model's other signatures go into the same result, and keep sharing its variables.
  bool keepsOtherSignatures = false;
  /// Inputs that become constants. The last entry for an input wins.
  std::vector<InputValue> values;
  /// A signature names its inputs, and has no order. With this they are in the order in which the
  /// graph declares them, for callers that pass them by position. Otherwise they are sorted by
  /// name.
  bool ordersInputsAsDeclared = false;
};

struct Source {
  /// Verified, with types inferred. Every tensor input has a rank.
  std::unique_ptr<Graph> graph;
  /// For the report: "onnx", "tensorflow-graphdef", ...
  std::string format;
  std::vector<Diagnostic> warnings;

  enum class WeightStorage : uint8_t { Float32, Float16, Int8 };
  /// How the file stores the weights that the graph holds as float32.
  WeightStorage weightStorage = WeightStorage::Float32;
  /// The source runs on integers throughout, and the graph rounds and saturates as it does.
  bool integerKernels = false;
};

}  // namespace cellfuse
