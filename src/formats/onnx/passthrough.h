#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

// What the ONNX reader leaves in the IR for the ONNX writer alone.

namespace cellfuse::onnx_format {

/// In Graph::passthrough: a serialised ModelProto with only the model's descriptive fields.
inline constexpr const char* kModelHeader = "onnx.model";
/// In Port::passthrough: the serialised ValueInfoProto.
inline constexpr const char* kValueInfo = "onnx.value_info";
/// An attribute of a foreign node: the positions of the results that the source leaves out.
inline constexpr const char* kOmittedResults = "onnx.omitted_results";

/// The entry for `key`, or an empty string.
inline std::string lookUp(const Metadata& entries, std::string_view key) {
  for (const auto& [name, value] : entries)
    if (name == key) return value;
  return {};
}

}  // namespace cellfuse::onnx_format
