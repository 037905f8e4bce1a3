#pragma once

#include <string>

#include "ir/graph.h"

namespace cellfuse {

struct PrintOptions {
  /// A constant with more elements is written as `elided`, which parses as zeros.
  int64_t largestConstant = 64;
  /// Without them, graphs that differ only in names, locations and inferred types print alike.
  bool annotations = true;
};

/// The text form of docs/internals/ir.md.
std::string printGraph(const Graph& graph, const PrintOptions& options = {});

}  // namespace cellfuse
