#pragma once

#include "read/cntk/network.h"
#include "read/source.h"

// Which variables become the result's inputs and outputs, and under which names.

namespace cellfuse::cntk {

struct NamedVariable {
  std::string name;
  Variable* variable;  ///< A source.
};

struct Interface {
  std::vector<NamedVariable> inputs;
  std::vector<NamedVariable> outputs;
  std::vector<Diagnostic> warnings;
};

Interface chooseInterface(Network& network, const ReadOptions& options);

// A trainer saves its model together with the loss and the metric. These find the model in there.

/// Whether the file is a trainer's checkpoint, or all its outputs are losses and metrics.
bool isRootedAtLoss(const Network& network);

struct Predictions {
  Variables variables;
  /// Otherwise they are candidates, and there may be none.
  bool areCertain = false;
};

Predictions findPredictions(const Network& network);

}  // namespace cellfuse::cntk
