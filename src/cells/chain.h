#pragma once

#include "cells/step.h"

// Finds the steps of an unrolled network.

namespace cellfuse::cells {

/// A step, and its states after the selects that let rows skip it. A last step may lack those.
struct Link {
  Step step;
  Rows hOut, cOut;

  Node& lastNode() const { return *(step.hNext.value ? step.hNext : step.cNext).value->producer(); }
};

/// Steps with equal weights, each of which continues the one before.
struct Chain {
  Equations equations;
  std::vector<Link> links;
  std::shared_ptr<Atoms> atoms;  ///< Keeps the equations' atoms alive.
  Ints demerits;  ///< Of two readings of the same steps, the one that sorts first is fused.
};

/// The longest chain that starts with the step in which `product` reads a state. `product` is a
/// matrix product with constant weights, or a cell of one step.
Result<Chain> chainFrom(const Node& product);

/// The nodes that compute a step from its states and inputs.
std::vector<Node*> nodesOf(const Link& link);

}  // namespace cellfuse::cells
