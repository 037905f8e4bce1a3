#pragma once

#include "rewrite/term.h"
#include "stream/request.h"
#include "stream/signal.h"
#include "stream/states.h"

namespace cellfuse::stream {

/// Counts the chunks of one input. Its states are made when they are first needed.
class Clock {
 public:
  Clock(States& states, const TimeAxis& time, int64_t chunk, const StreamRequest& request)
      : states_(states),
        time_(time),
        chunk_(chunk),
        counter_(request.counter),
        plansSizes_(request.plansSizes) {}

  /// As in StreamRequest.
  bool plansSizes() const { return plansSizes_; }
  /// The chunks of each call, if that is fixed.
  std::optional<int64_t> fixedChunks() const;
  /// i64[]: the chunks of this call.
  Term chunks(Builder& b) const;
  /// f32[1]: the chunks before this call. The count may stop once it has reached `most`.
  Term seen(Builder& b, int64_t most);
  /// [1]: the same, without an end.
  Term total(Builder& b);
  /// Gives the states their next values.
  void finish(Builder& b);

 private:
  States& states_;
  TimeAxis time_;
  int64_t chunk_;
  DType counter_;
  bool plansSizes_;
  std::optional<States::State> seen_;
  std::optional<States::State> total_;
  int64_t most_ = 1;
};

/// What a stage has at hand while it makes the nodes for one extent.
class Work {
 public:
  /// i64[]: how many steps the extent has.
  Term count(const Timing& timing);
  /// The extent's first position, when that is lowest.
  int64_t lowest(const Timing& timing) const;
  /// f32[1]: the chunks that the extent's first position is counted from. It is exact for as long
  /// as that position is below `position`.
  Term chunksSeen(const Timing& timing, int64_t position);
  /// For each step, whether it lies at `position` or later. It broadcasts against `like`.
  Term hasReached(const Signal& like, int64_t position);
  /// i32[count]: the positions, clamped to those from 0 to `last`.
  Term positionsUpTo(const Timing& timing, int64_t last);
  /// [count]: the positions, with 0 for the negative ones.
  Term stepNumbers(const Timing& timing);

  /// x behind the steps that came before it, as many as `type` has on `axis`. The last `overlap`
  /// steps of x come again in the next call.
  Value* withPast(Value* x, int axis, const StateType& type, Value* initial, int64_t overlap = 0);
  /// x without `front` and `back` steps.
  Value* crop(Value* x, const Place& place, int64_t front, int64_t back);

  Builder& b;
  States& states;
  const SteadySizes& sizes;
  std::deque<Clock>& clocks;
  Extent extent;
  /// The first operand is zero at all negative positions.
  bool startsWithZeros = false;
};

/// A node's operands, the absent ones too, and then what its regions capture.
Values operandsAndCapturesOf(const Node& node);
/// A copy of `node` that reads `inputs` in the place of those.
Values copyWith(Builder& b, const Node& node, const Values& inputs);

}  // namespace cellfuse::stream
