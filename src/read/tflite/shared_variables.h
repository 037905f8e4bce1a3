#pragma once

#include <set>

#include "read/tflite/variables.h"

namespace cellfuse::lite {

/// The variables of the signature that starts at `entry` through which signatures affect each
/// other: another one uses them too, and one of them may assign them.
std::set<Handle> variablesSharedBy(const Model& model, const Subgraph& entry);

}  // namespace cellfuse::lite
