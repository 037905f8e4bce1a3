#pragma once

#include "ir/graph.h"

// Typed views of Loop and Scan, so that no pass counts operand positions.

namespace cellfuse {

/// One loop-carried value, in its four places.
struct Carried {
  Value* initial;   ///< The operand.
  Value* argument;  ///< What a step receives.
  Value* next;      ///< What a step yields.
  Value* last;      ///< The node's result.
};

/// One value that every step yields, and the node's result that stacks them along axis 0.
struct Stacked {
  Value* element;
  Value* sequence;
};

/// Loop(tripCount?, condition?, initial...) { (iteration, condition, argument...) ->
/// (condition, next..., element...) } -> (last..., sequence...). It always has two leading
/// operands.
struct LoopView {
  explicit LoopView(const Node& loop);

  Region& body;
  Value* tripCount;          ///< Null if there is no limit.
  Value* initialCondition;   ///< Null if the loop has no condition.
  Value* iteration;          ///< i64[], from 0.
  Value* conditionArgument;  ///< bool[]
  Value* nextCondition;
  std::vector<Carried> states;
  std::vector<Stacked> outputs;
};

/// Scan(initial..., sequence...) { (argument..., element...) -> (next..., element...) } ->
/// (last..., sequence...). There is at least one input sequence, and all have one length.
struct ScanView {
  explicit ScanView(const Node& scan);

  Region& body;
  std::vector<Carried> states;
  std::vector<Stacked> inputs;
  std::vector<Stacked> outputs;
};

int stateCountOf(const Node& scan);

}  // namespace cellfuse
