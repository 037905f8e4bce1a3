#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace cellfuse {

/// A graph of any size as a few blocks, and the data that flows between them.
struct Picture {
  struct Block {
    enum class Kind { Inputs, Outputs, Operators, Layers };

    Kind kind = Kind::Operators;
    /// The names of the inputs or outputs, or the kinds of operator with the most telling first.
    std::vector<std::string> labels;
    /// The type of a lone input or output; else what the names of the nodes start with.
    std::string detail;
    /// Those inside its loops included.
    int64_t nodes = 0;
    /// Positions in Report::layers. There are several if the layers share a loop.
    std::vector<size_t> layers;
    /// The steps of an unrolled layer, and the loops of one that is not.
    int64_t steps = 0;
    int64_t loops = 0;
    /// The positions of the blocks that it reads, which all come before it.
    std::vector<size_t> inputs;
  };

  std::vector<Block> blocks;
  /// Of the whole graph. Those that only compute sizes or constants are in no block.
  int64_t nodes = 0;
};

}  // namespace cellfuse
