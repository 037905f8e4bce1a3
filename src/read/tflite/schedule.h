#pragma once

#include "read/tflite/model.h"

namespace cellfuse::lite {

using Schedule = std::vector<const OperatorEntry*>;

/// The operators, in order, that compute `outputs` from `inputs`, and those that act on variables.
/// With `isWholeCall`, nothing runs afterwards, so a variable's last value is not needed.
Schedule scheduleOf(const Subgraph& graph, const Indices& inputs, const Indices& outputs,
                    bool isWholeCall);

}  // namespace cellfuse::lite
