#pragma once

#include "read/cntk/network.h"

// A trainer saves its model together with the loss and the metric. This finds the model in there.

namespace cellfuse::cntk {

/// Whether the file is a trainer's checkpoint, or all its outputs are losses and metrics.
bool isRootedAtLoss(const Network& network);

struct Predictions {
  Variables variables;
  /// Otherwise they are candidates, and there may be none.
  bool areCertain = false;
};

Predictions findPredictions(const Network& network);

}  // namespace cellfuse::cntk
