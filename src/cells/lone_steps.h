#pragma once

#include <unordered_map>
#include <unordered_set>

#include "cells/chain.h"
#include "cells/repetition.h"

namespace cellfuse::cells {

/// The steps of unrolled layers that are cells one by one but do not chain, because the state is
/// reset between them or the output is fed back. An operator for each would be no fused layer.
class LoneSteps {
 public:
  explicit LoneSteps(const Region& region);

  /// `chain` has one step, and was found from `anchor`.
  void note(const Node& anchor, const Chain& chain);
  /// Whether a search from `anchor` would only find one more such step.
  bool isSettled(const Node& anchor) const;
  bool isOneOfSeveral(const Chain& chain) const;

 private:
  std::vector<Repetition> layers_;
  std::vector<int> loneCounts_;
  std::unordered_map<const Node*, size_t> layerOf_;
  std::unordered_set<const Value*> settledWeights_;
};

}  // namespace cellfuse::cells
