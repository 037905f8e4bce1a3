#pragma once

#include "read/tensorflow/flow/flow_graph.h"

namespace cellfuse::tf {

/// What the attributes of a tensor's producer, and of any users among `others`, say of its type.
Type declaredType(const Edge& tensor, const Vertices& others);

}  // namespace cellfuse::tf
