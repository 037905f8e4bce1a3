#pragma once

#include "read/common/tensorflow/schema/node_def.h"

namespace cellfuse::tf {

/// Refuses a node of a file that has an attribute which its lowering does not know of, and which
/// might therefore change its result.
void requireKnownAttributes(const NodeDef& def, const Location& where);

}  // namespace cellfuse::tf
