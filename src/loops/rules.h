#pragma once

#include <span>

#include "rewrite/driver.h"

// The parts of raiseLoops().

namespace cellfuse::loops {

/// Counters and conditions become a trip count.
std::span<const Rule> countingRules();
/// A counted Loop becomes a Scan.
std::span<const Rule> scanRules();
/// Steps and conditionals that only skip what a mask skips anyway.
std::span<const Rule> skippingRules();
/// States that only collect values become outputs; packed ones are split.
std::span<const Rule> stateRules();
/// What is the same at every step moves in front of the Scan.
Result<Patch> hoistInvariants(Node& root);
/// An initial state that may have one row gets those that the first step would give it.
bool spreadInitialStates(Graph& graph);

/// Whether a Loop runs its trip count, whatever it computes.
bool isCounted(const Node& loop);
/// Whether a number is the same at every step of the loop with this body.
bool isInvariant(const Dim& number, const Region& body);

}  // namespace cellfuse::loops
