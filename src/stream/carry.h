#pragma once

#include <unordered_map>
#include <vector>

#include "stream/states.h"

namespace cellfuse::stream {

/// The steps of a chunk's tensor beyond those of the chunk itself.
struct Margin {
  int64_t past = 0;  ///< Steps in front, which padding brought and a window has yet to use up.
  /// Steps at the end that come from padding, and are wrong unless the stream ends there.
  int64_t tail = 0;

  int64_t total() const { return past + tail; }
  bool operator==(const Margin&) const = default;
};

/// Makes single nodes go on from where the last chunk ended. Each `type` is that of the state.
class Carrier {
 public:
  explicit Carrier(States& states) : states_(states) {}

  /// `types` has one entry for h, and one for an LSTM's c.
  void cell(Node& node, const std::vector<Type>& types);
  void scan(Node& node, const std::vector<Type>& types);
  void hold(Node& node, const Type& type);
  void runningSum(Node& node, int axis, const Type& type);
  /// A ReduceSum, ReduceMax or ReduceMin of zeros and ones.
  void tally(Node& node, const Type& type);
  /// A Range from 0.
  void stepNumbers(Node& node);
  /// A cf.LengthMask, whose lengths count from the start of the stream.
  void lengths(Node& node, const Type& type, Value* input, int timeAxis);

  // These put the steps before the chunk in the place of padding. `margin` is the operand's.
  void paddedWindow(Node& node, int axis, Margin margin, const Type& type);
  void pad(Node& node, int axis, Margin margin, const Type& type);
  /// A Concat whose last operand is the stream.
  void prefix(Node& node, int axis, Margin margin, const Type& type);

 private:
  struct CarriedCell {
    Value* start;
    Value* mask;
  };

  Value* withPast(Builder& b, Value* x, int axis, Margin margin, const Type& type, Value* initial);

  States& states_;
  std::unordered_map<const Value*, CarriedCell> cells_;  // By their sequences, as they were.
};

}  // namespace cellfuse::stream
