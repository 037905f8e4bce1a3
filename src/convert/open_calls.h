#pragma once

#include "ops/stream_layout.h"
#include "targets/target.h"

// LiteRT lets a caller resize a fixed axis, as one does for the last piece of a clip. So a stream
// whose call is several chunks long is converted with an open length, and only its ports have the
// number. If that is refused, the model is converted again with the number throughout.

namespace cellfuse {

/// Refuses a length that the ports only declare if a layer needs its number in order to be fused.
Status checkOpenCalls(const Graph& graph, const StreamLayout& layout,
                      const targets::Target& target);

/// The types of the inputs and then the outputs at the declared length. The graph stays as it is.
std::vector<Type> declaredInterfaceOf(Graph& graph, const StreamLayout& layout);

}  // namespace cellfuse
