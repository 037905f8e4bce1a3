#pragma once

#include <vector>

#include "cells/extras.h"
#include "ir/cell.h"
#include "rewrite/builder.h"

namespace cellfuse {

/// What a format's plainest scatter does: TFLite's adds, and ONNX's can only since opset 16.
enum class Scatter : uint8_t { Overwrite, Add };

/// What a format's fused operators can say, and how.
class CellTarget {
 public:
  CellTarget() = default;
  CellTarget(const CellTarget&) = delete;
  CellTarget& operator=(const CellTarget&) = delete;
  virtual ~CellTarget() = default;

  /// Refuses a cell node that must become a loop. A projection alone is no reason.
  virtual Status accept(const Node& cell) const = 0;
  virtual Extras extras() const = 0;
  /// Whether projections stay, rather than fold into the recurrent matrix.
  virtual bool hasProjections() const = 0;
  /// Whether it has the operators that move a row's valid steps to its front.
  virtual bool canPack() const = 0;
  virtual Scatter scatter() const = 0;
  /// Whether one bidirectional layer can compute both cells.
  virtual bool canPair(const Cell& forward, const Cell& backward) const = 0;
  /// Emits an accepted cell, or a forward and a backward one. Returns the results of each.
  virtual std::vector<Values> emit(Builder& b, const std::vector<Node*>& directions) const = 0;
};

/// TFLite's sequence operators. They are left as cf.Lstm and cf.Rnn without masks, of a fixed
/// batch. A cell that lacks only that is refused with Reason::BatchAssumed.
const CellTarget& tfliteCells(bool isForMicro);

}  // namespace cellfuse
