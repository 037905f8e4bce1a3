#pragma once

#include "read/tensorflow/flow/structure.h"

// Rewrites the idioms that have no meaning node by node.

namespace cellfuse::tf {

/// Turns each stateless random operator whose seed changes from call to call into the operator that
/// needs no seed. With any other seed the numbers are fixed, and only TensorFlow's are right.
void dropChangingSeeds(const Structure& structure, const Vertices& writtenVariables);

/// Early versions of TensorFlow 2 write to a list of dynamic size as
///   SetItem(If(i >= Length(list), Resize(list, i + 1), list), i, x).
/// This makes that one write that lengthens the list. The IR cannot resize a list before it knows
/// the shape of the entries.
void joinResizesWithWrites(const Structure& structure);

}  // namespace cellfuse::tf
