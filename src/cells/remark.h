#pragma once

#include "cellfuse/layer.h"
#include "ir/graph.h"

namespace cellfuse {

/// The layers that a search for cells left as they are, each with its refusal. It is written where
/// the search gives up, on a Scan or on the nodes of unrolled steps.
struct Remark {
  std::vector<Layer> layers;
  bool isOfLoop = false;
};

}  // namespace cellfuse
