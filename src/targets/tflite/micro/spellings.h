#pragma once

#include "targets/lower/expansions.h"

// The parts of lowerForMicro(). Each is a lowering::Expansion.

namespace cellfuse::tflite_writer {

/// Micro adds, multiplies, divides and compares int32, and does little else with it.
Values expandIntegersForMicro(Builder& b, const Node& node);
Values expandMovementForMicro(Builder& b, const Node& node);

/// The node's operator once more, with `x` for its first operand.
inline Term appliedTo(const Node& node, const Term& x) {
  Values operands = node.operands();
  operands[0] = x;
  return x.with(x.builder().add(node.op(), operands, node.attrs()));
}

}  // namespace cellfuse::tflite_writer
