#pragma once

#include "read/tensorflow/flow/structure.h"

namespace cellfuse::tf {

/// Turns each stateless random operator whose seed changes from call to call into the operator that
/// needs no seed. With any other seed the numbers are fixed, and only TensorFlow's are right.
void dropChangingSeeds(const Structure& structure, const Vertices& writtenVariables);

}  // namespace cellfuse::tf
