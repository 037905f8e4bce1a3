#pragma once

#include <string>
#include <vector>

#include "cellfuse/report.h"

// What the summary and the page say about the state that lasts between calls. Nothing is escaped.

namespace cellfuse::report {

/// The states of one layer or variable.
struct LayerStates {
  std::string layer;
  /// Each as "state_in_0 f32[1,8]", or without the port if the result keeps it inside.
  std::string tensors;
};

std::vector<LayerStates> statesByLayer(const Report& report);

/// Where the state is, and what starts it again. Requires a report with states.
std::string_view howStateIsKept(const Report& report);
/// When --reset-state is the better choice; empty for a stream.
std::string_view whenToResetState(const Report& report);

}  // namespace cellfuse::report
