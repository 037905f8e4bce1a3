#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

// The parts of inference. They may leave sizes unknown: infer.cc names those.

namespace cellfuse::shapes {

using Types = std::vector<Type>;

/// What ONNX's own inference says.
Types schemaTypes(const Node& node);
/// What ONNX's schema finds wrong with the numbers of operands and results, or the attributes.
std::optional<std::string> schemaFaultOfForm(const Node& node);
/// What ONNX's schema and inference find wrong with the operands' types and sizes.
std::optional<std::string> schemaFaultOfTypes(const Node& node);

/// The elements of a result whose type is set, or the length of a sequence.
std::optional<Dims> contentsOf(const Node& node, int result);

/// The length of a sequence; unknown for anything else.
Dim lengthOf(const Value* list);

/// What is known of one value.
struct Facts {
  Type type;
  std::optional<Dims> contents;

  static Facts of(const Value* value) { return {value->type(), value->contents()}; }
  bool operator==(const Facts&) const = default;
};

/// What holds for a value that is either of two.
Type join(const Type& a, const Type& b);
Facts join(const Facts& a, const Facts& b);
/// Gives `value` these facts, with its own symbols for what they leave unknown. Returns whether
/// anything changed.
bool assign(Value* value, Facts facts);
/// The id of the value that a made-up symbol belongs to.
std::optional<uint32_t> ownerOf(const std::string& symbol);

/// Infers inside a node's regions, and returns the facts of its results.
std::vector<Facts> controlFlowFacts(const Node& node);
void inferRegion(const Region& region);

}  // namespace cellfuse::shapes
