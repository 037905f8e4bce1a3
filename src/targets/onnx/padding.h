#pragma once

#include <vector>

#include "cells/tidy/masks.h"
#include "ir/cell.h"

// Some runtimes ignore sequence_lens, and take the padded steps behind a row's length like any
// other. A layer is right in those too if the padded steps cannot reach its results:
//
// - Their outputs are set to zero afterwards.
// - A direction that takes them last has its final h read from its last valid step.
// - Where a state must live through them, x gets one more column, which is zero at the valid steps
//   and huge at the padded ones. Its weights shut the gates, so the state stands still.
// - A reverse direction takes them first. If its state cannot wait, it reads a copy of x whose
//   valid steps are moved to the end, so that it takes them last too.

namespace cellfuse::cells {

/// Whether a large enough input drives the cell's gates to 0 and 1.
bool canShutGates(const CellSpec& spec);

/// One direction, or a forward and a reverse one, under one mask.
class PaddedLayer {
 public:
  /// `cells` are the layer's cell nodes. One whose final c is used must be able to shut its gates.
  PaddedLayer(Builder& b, const std::vector<Node*>& cells);

  /// What the fused operator is to compute, with the valid steps packed.
  const std::vector<Cell>& directions() const { return directions_; }
  /// Whether the operator may skip what lies behind each row's length.
  bool allowsLengths() const { return !movesToEnd_; }
  /// A direction's y, h and c, from the results of the operator.
  Values resultsOf(const Node& fused, int direction);

 private:
  bool isMoved(const Cell& cell) const { return movesToEnd_ && cell.spec.reverse; }
  Value* zero() const;
  Value* withStopColumn(Value* x);
  Value* besideMovedCopy(Value* x);
  Value* finalH(const Node& fused, int direction, Value* y);

  Builder& b_;
  std::vector<Cell> directions_;
  Packing packing_;
  bool movesToEnd_ = false;
  bool hasStopColumn_ = false;
};

}  // namespace cellfuse::cells
