#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

// ONNX's operator schemas, without libonnx's heavy headers.

namespace cellfuse::onnx_format {

inline constexpr int64_t kOldestReadOpset = 7;
inline constexpr int64_t kOldestWrittenOpset = 13;
int64_t newestOpset();

/// One version of an operator of the default domain.
struct Schema {
  struct Parameter {
    std::string name;
    /// Parameters with the same non-empty variable have the same type.
    std::string typeVariable;
    std::vector<std::string> types;  ///< As ONNX spells them: "tensor(float)".
    bool optional = false;
    bool variadic = false;

    /// True also if the type is not known.
    bool allows(const Type& type) const;
  };
  struct Setting {
    std::string name;
    int type = 0;  ///< An AttributeProto::AttributeType.
    bool required = false;
    std::optional<Attribute> otherwise;
  };

  int64_t since = 0;
  bool deprecated = false;
  std::vector<Parameter> operands;
  std::vector<Parameter> results;
  std::vector<Setting> attributes;
  int leastOperands = 0;
  int leastResults = 0;

  /// Null past the end, unless the last one is variadic.
  const Parameter* operand(int index) const;
  const Parameter* result(int index) const;
  const Setting* attribute(std::string_view name) const;

  /// What is wrong with the number, presence or types of the operands; nothing if they fit.
  std::optional<std::string> misfitOf(const Values& values) const;
};

/// The version of `op` that `opset` uses. Null if it has none.
const Schema* schemaOf(std::string_view op, int64_t opset);

/// The opset from which a reduction's axes are an operand.
inline int64_t axesAreOperandSince(Op reduction) { return reduction == Op::ReduceSum ? 13 : 18; }

// HammingWindow's coefficients before they became attributes, with other defaults.
inline constexpr int64_t kHammingAttributesSince = 29;
inline constexpr float kOldHammingAlpha = 25.0F / 46;
inline constexpr float kOldHammingBeta = 21.0F / 46;

}  // namespace cellfuse::onnx_format
