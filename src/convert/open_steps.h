#pragma once

#include "convert/formats.h"

namespace cellfuse {

/// A sequence of one step, as stateful models often declare, leaves no trace of time in the graph.
/// Reads `source` again with that axis open, if the model then streams along it, and returns its
/// size.
std::optional<Dim> openSingleSteps(Source& source, const ModelPlace& model,
                                   const ReadOptions& options);

}  // namespace cellfuse
