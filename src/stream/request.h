#pragma once

#include <map>
#include <set>

#include "ir/dtype.h"

namespace cellfuse {

/// What the options, the source and the target say about a stream's time.
struct StreamRequest {
  /// An input's position, and one of its axes.
  using InputAxis = std::pair<size_t, int>;

  /// By --time-axis.
  std::set<InputAxis> named;
  /// The axes that the source leaves open, or that --shape changes.
  std::set<InputAxis> open;
  /// What --shape gives. For the axis of time that is the length of each call, so the graph does
  /// not have it yet wherever time may be.
  std::map<InputAxis, int64_t> sizes;
  /// Without such a size, a call is as long as the source's sequence.
  bool needsFixedCalls = false;
  /// Callers can resize a fixed axis, so a call of several chunks keeps an open length.
  bool opensCalls = false;
  /// The type of the states that count steps.
  DType counter = DType::I64;
  /// No size may depend on a state, so the steps of a delay are masked rather than cut off.
  bool plansSizes = false;
};

}  // namespace cellfuse
