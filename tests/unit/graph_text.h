#pragma once

#include <stdexcept>

#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ops/infer/infer.h"

namespace cellfuse::testing {

/// A graph from its text, with types inferred.
inline std::unique_ptr<Graph> graphOf(std::string_view text) {
  Result<std::unique_ptr<Graph>> graph = parseGraph(text);
  if (!graph) throw std::invalid_argument(graph.error().message);
  inferGraph(**graph);
  return *std::move(graph);
}

/// What two graphs are compared by: no names, no inferred types, no large constants.
inline std::string structureOf(const Graph& graph) {
  return printGraph(graph, {.largestConstant = 4, .annotations = false});
}

}  // namespace cellfuse::testing
