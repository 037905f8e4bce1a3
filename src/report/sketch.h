#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace cellfuse::report {

/// What a picture needs of a graph. It outlasts the rewriting of that graph.
struct Sketch {
  /// An input, an output, or a node with its loop's body. The nodes in an If are items themselves.
  struct Item {
    enum class Role : uint8_t { Input, Output, Node, Size };

    Role role = Role::Node;
    std::string name;
    /// The operator's name, or the type of an input or output.
    std::string label;
    /// How much the operator says about a model: 0 if it only moves data, 2 if it has weights.
    int interest = 0;
    int64_t nodes = 0;
    std::vector<size_t> inputs;  ///< Earlier items.
  };

  /// One node, at any depth.
  struct Mark {
    enum class Kind : uint8_t { Cell, LoopWithWeights, Loop, Other };

    Kind kind = Kind::Other;
    std::string name;
    size_t item = 0;
    /// Equal for products with the same constant matrix; 0 for other nodes.
    uint64_t matrix = 0;
  };

  std::vector<Item> items;
  std::vector<Mark> marks;  ///< In the order of the graph, a loop before its body.
};

enum class Side : uint8_t {
  /// Nodes of one name count once: they were one node, or one layer, until they were read.
  Source,
  Result,
};

Sketch sketchOf(const Graph& graph, Side side);

}  // namespace cellfuse::report
