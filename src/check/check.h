#pragma once

#include "cellfuse/report.h"
#include "ops/stream_layout.h"
#include "support/result.h"

namespace cellfuse {

/// Runs a source and its result in the interpreter, on the same generated inputs: several calls in
/// a row if they have state, and in chunks if only the result is a stream, as `layout` says.
/// `fixedSizes` has the numbers of the symbols that stand for one size only.
///
/// Refuses with Reason::CheckFailed if they differ by more than the source's rounding explains.
Result<ModelCheck> checkModel(const Graph& source, const Graph& result,
                              const std::map<std::string, int64_t>& fixedSizes = {},
                              const StreamLayout& layout = {});

}  // namespace cellfuse
