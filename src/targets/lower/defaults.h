#pragma once

#include "cellfuse/options.h"
#include "ir/graph.h"

namespace cellfuse::lowering {

/// For a format without inputs that callers may leave out. Those that `options` names must be fed,
/// and the others become constants, with a warning.
void dropDefaults(Graph& graph, std::string_view format, const Options& options,
                  std::vector<Diagnostic>& warnings);

}  // namespace cellfuse::lowering
