#pragma once

#include "read/keras/call.h"

// A stateful layer starts each call from the states that its last call ended in.

namespace cellfuse::keras {

/// Whether the result has to carry this layer's states from call to call.
bool keepsState(const Call& call);

/// The states that such a layer starts from when it is run on `x`. `initial` are zeros of their
/// shapes, or with `areGiven` the initial states that the layer is called with.
Values recallStates(Call& call, const Value* x, const Values& initial, bool areGiven);

/// Notes the states that it ends in, and the sequence that it gives.
void rememberStates(Call& call, const Values& states, Value* outputs);

}  // namespace cellfuse::keras
