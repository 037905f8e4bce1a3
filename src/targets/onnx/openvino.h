#pragma once

#include "ir/graph.h"

namespace cellfuse {

/// Rewrites a graph whose cells are legalised without the forms that OpenVINO computes wrongly or
/// cannot load, and refuses those that have no other form. Do not simplify it afterwards.
/// `onWarning` may be empty.
Status lowerForOpenVino(Graph& graph, std::vector<Diagnostic>& warnings);

}  // namespace cellfuse
