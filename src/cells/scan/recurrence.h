#pragma once

#include "ir/control_flow.h"

namespace cellfuse::cells {

/// Whether the loop is a recurrent layer in `state`: on its way to a later step, that passes
/// through weights, an activation or a gate. A counter, a running sum and a list of results do not.
/// `states` are all those of the loop.
bool isRecurrentIn(const Region& body, const std::vector<Carried>& states, const Carried& state);

/// Whether a Loop is a recurrent layer in any of its states.
bool isRecurrentLoop(const Node& loop);

}  // namespace cellfuse::cells
