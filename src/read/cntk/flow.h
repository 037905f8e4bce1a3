#pragma once

#include "rewrite/builder.h"

// A CNTK variable in the IR. Its dynamic axes lead: [time, batch, ...], [batch, ...] or none. The
// static axes follow, slowest first, and are the only ones that most primitives see.

namespace cellfuse::cntk {

enum DynamicRank : uint8_t { kNoBatch, kBatch, kSequence };

/// The steps from `begin` up to `end`, as in a Python slice.
struct StepRange {
  int64_t begin = 0;
  std::optional<int64_t> end;
};

struct Flow {
  Value* value = nullptr;
  int dynamicRank = kNoBatch;
  /// i64[batch], if the data decides the rows' lengths. Any values may lie past a row's end.
  Value* lengths = nullptr;
  /// If the last axis is one-hot: the positions of the ones, which may be out of range.
  Value* classes = nullptr;
  /// If the value lists step numbers, and they are these in every row.
  std::optional<StepRange> steps;

  bool isSequence() const { return dynamicRank == kSequence; }
  int staticRank() const { return value->rank() - dynamicRank; }
  Dims staticDims() const;
  /// Another value with the same dynamic axes.
  Flow with(Value* other) const { return {other, dynamicRank, lengths}; }
};

using Flows = std::vector<Flow>;

/// `value` with the dynamic axes of the operand that has most.
Flow resultOf(const Flows& operands, Value* value);
/// The value with static axes of size 1 put in front, up to `staticRank`.
Value* withStaticRank(Builder& b, const Flow& x, int staticRank);
/// The operands, laid out so that ONNX broadcasts them as CNTK does.
Values aligned(Builder& b, const Flows& operands);
/// The sizes of the axes from `first` up to `last`, as i64 scalars.
Values sizesOf(Builder& b, Value* x, int first, int last);
/// Replaces the axes from `first` up to `last` by `sizes`, each an i64 scalar.
Value* regroup(Builder& b, Value* x, int first, int last, const Values& sizes);
/// Joins the axes from `first` up to `last` into one.
Value* flatten(Builder& b, Value* x, int first, int last);
/// Broadcasts to `sizes`, each an i64 scalar.
Value* spread(Builder& b, Value* x, const Values& sizes);
/// `x` repeated along the dynamic axes of `layout`.
Flow spreadLike(Builder& b, const Flow& x, const Flow& layout);

/// bool[time, batch, 1...] with x's rank: whether the step `ahead` steps on is inside its row.
Value* insideRows(Builder& b, const Flow& x, int64_t ahead = 0);
/// The value with `padding` past the end of each row.
Value* padded(Builder& b, const Flow& x, double padding);
/// Step `indices[..., row]` of each row, as [..., batch, ...].
Value* gatherSteps(Builder& b, Value* x, Value* indices);
/// What a delay gives before its first step: `initial`, or one end of it if it is a sequence.
Flow boundaryState(Builder& b, const Flow& initial, bool looksBack);

}  // namespace cellfuse::cntk
