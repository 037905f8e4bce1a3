#pragma once

#include "report/text.h"

namespace cellfuse::cli {

/// Whether the file descriptor is a terminal that understands escape sequences.
bool isTerminal(int descriptor);

/// On for such a terminal, unless NO_COLOR is set and not empty.
Colour colourFor(int descriptor);

}  // namespace cellfuse::cli
