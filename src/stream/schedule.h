#pragma once

#include <unordered_map>

#include "stream/request.h"
#include "stream/signal.h"

namespace cellfuse::stream {

/// Which steps each call computes, and which it keeps for the next.
struct Schedule {
  struct Run {
    /// The steps that the call's chunks bring. A stage without steps has any extent here.
    std::optional<Extent> chunk;
    /// The steps that would end the sequence.
    std::optional<Extent> end;
  };

  /// Of the stages that the outputs need.
  std::unordered_map<const Stage*, Run> runs;
  /// The state for the steps in front of a stored signal's chunk.
  std::unordered_map<const Signal*, StateType> pasts;
  /// An output needs steps of a fixed source that lie behind its last whole chunk.
  bool needsRemainder = false;
};

/// `fewestChunks` has the shortest call for each clock.
Result<Schedule> scheduleOf(const Plan& plan, const Ints& fewestChunks);

/// Replaces the graph's nodes with those of the plan, and its states with the stream's. The inputs
/// must have the types of a call.
void writeStream(Graph& graph, const Plan& plan, const Schedule& schedule,
                 const StreamRequest& request);

}  // namespace cellfuse::stream
