#pragma once

#include <unordered_map>

#include "read/tensorflow/flow/flow_graph.h"

namespace cellfuse::tf {

/// For each Choice whose selector is a constant, the branch that it takes.
using TakenBranches = std::unordered_map<const Vertex*, int>;

/// An operator without a lowering, or one that computes on strings.
bool isUnsupported(const Vertex& vertex);

/// Names all unsupported operators that `outputs` need, and a cut that would leave them out.
Refusal listUnsupported(const Vertices& outputs, const TakenBranches& taken);

}  // namespace cellfuse::tf
