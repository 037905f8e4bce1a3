#pragma once

#include <memory>
#include <string_view>

#include "ir/graph.h"

namespace cellfuse {

/// Reads the text form of docs/internals/ir.md, and verifies the graph. Types that the text leaves
/// out are unknown until they are inferred.
Result<std::unique_ptr<Graph>> parseGraph(std::string_view text);

}  // namespace cellfuse
