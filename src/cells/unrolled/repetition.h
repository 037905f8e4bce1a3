#pragma once

#include <vector>

#include "ir/graph.h"

// Finds recurrent layers that no loop marks, whether or not their equations are a cell's.

namespace cellfuse::cells {

/// A node that applies one of its operands, as weights, to another.
struct Application {
  Node* node = nullptr;
  Value* weights = nullptr;
  Value* data = nullptr;
};

/// The steps of an unrolled layer, by where they apply their recurrent weights.
struct Repetition {
  std::vector<Application> steps;
  /// All that lies on the way from the first of those nodes to the last, and they themselves.
  std::vector<Node*> nodes;
};

/// Weights that are applied to what they have helped to compute. They need not be constants.
std::vector<Repetition> repetitionsIn(const Region& region);

/// The single steps whose state is an input and an output of `region`, and passes a gate.
std::vector<Application> gatedStepsIn(const Region& region);

}  // namespace cellfuse::cells
