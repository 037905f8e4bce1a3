#pragma once

#include "read/tensorflow/flow/structure.h"

namespace cellfuse::tf {

/// Early versions of TensorFlow 2 write to a list of dynamic size as
///   SetItem(If(i >= Length(list), Resize(list, i + 1), list), i, x).
/// This makes that one write that lengthens the list. The IR cannot resize a list before it knows
/// the shape of the entries.
void joinResizesWithWrites(const Structure& structure);

}  // namespace cellfuse::tf
