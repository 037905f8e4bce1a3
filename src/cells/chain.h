#pragma once

#include "cells/link.h"

// Finds the steps of an unrolled network.

namespace cellfuse::cells {

/// Steps with equal weights, each of which continues the one before.
struct Chain {
  Equations equations;
  std::vector<Link> links;
  std::shared_ptr<Atoms> atoms;  ///< Keeps the equations' atoms alive.
  Ints demerits;  ///< Of two readings of the same steps, the one that sorts first is fused.
};

/// The longest chain that starts with the step in which `product` reads a state. `product` is a
/// matrix product with constant weights, or a cell of one step.
Result<Chain> chainFrom(const Node& product, Extras extras);

/// Refuses a chain that cannot be fused.
Status checkChain(const Chain& chain);

/// `step`, a first step before it that hides its state, and the equal steps that follow.
Result<Chain> growChain(const Region& region, const Step& step, Extras extras);

}  // namespace cellfuse::cells
