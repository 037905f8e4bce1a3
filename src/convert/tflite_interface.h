#pragma once

#include <vector>

#include "cellfuse/options.h"
#include "cells/target.h"

// What TFLite asks of a model's inputs. Each change adds a warning.

namespace cellfuse {

/// TFLite has no inputs that callers may leave out. Those that `options` names must be fed, and the
/// others become constants.
void dropDefaults(Graph& graph, const Options& options, std::vector<Diagnostic>& warnings);

/// Gives the inputs a batch of 1 if a cell can only be fused with a fixed one, or, with `always`,
/// if any is open. Returns whether anything changed.
bool assumeOneRow(Graph& graph, const CellTarget& target, bool always,
                  std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
