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

}  // namespace cellfuse::cntk
