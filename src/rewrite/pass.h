#pragma once

#include <functional>

#include "ir/graph.h"
#include "support/result.h"

namespace cellfuse {

/// One named transformation of a whole graph. convert/passes.cc has the table of them.
struct Pass {
  enum class Effect : uint8_t {
    /// The graph computes what it did, and is simplified afterwards.
    Rewrites,
    /// The same, but simplifying would undo the work.
    Lowers,
    /// An option asked for other numbers.
    ChangesMeaning,
    /// It takes chunks from now on.
    Streams,
    /// The weights are rounded, which the check cannot tell from a mistake.
    Quantizes,
  };

  std::string_view name;
  /// Returns whether anything changed.
  std::function<Result<bool>(Graph&)> run;
  Effect effect = Effect::Rewrites;
};

/// Repeats `round` until it finds no work. Every round must leave a correct graph, so reaching the
/// limit is only a warning in the Trace. Returns whether there was any work.
bool untilSettled(std::string_view activity, int mostRounds, const std::function<bool()>& round);

}  // namespace cellfuse
