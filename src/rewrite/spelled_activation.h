#pragma once

#include <cmath>
#include <optional>

#include "ir/graph.h"

namespace cellfuse {

/// An activation that is written out in primitives: scale * op(inner * x).
struct SpelledActivation {
  Op op;
  Value* x = nullptr;
  /// Whether the operator gives what the primitives do for every x, up to rounding and the sign of
  /// a zero. If not, they differ for NaN, an infinity or an overflow, or in the digits of a tiny
  /// result, and only a cell may take the one for the other.
  bool isExact = false;
  std::optional<double> alpha;
  double inner = 1;
  double scale = 1;
  /// Of Op::Clip.
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

/// The activation that ends in `root`, if any. Its x has the root's type and shape.
std::optional<SpelledActivation> spelledActivationOf(const Node& root);

}  // namespace cellfuse
