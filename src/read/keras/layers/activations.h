#pragma once

#include "read/keras/call.h"
#include "read/keras/layers/math.h"

namespace cellfuse::keras {

/// Applies the activation that a layer's setting names; null means none.
Term activate(const Term& x, const Config& activation, Version version);
Term activate(const Term& x, std::string_view name, Version version);

/// Softmax over several axes at once, with what `mask` (which may be null) leaves out.
/// `selects` keeps masked scores out altogether; otherwise they are made very negative.
Term maskedSoftmax(const Term& x, const Ints& axes, Value* mask, Version version, bool selects);

Strings activationNames();

}  // namespace cellfuse::keras
