#pragma once

#include <functional>

#include "read/tflite/model.h"

namespace cellfuse::lite {

using Schedule = std::vector<const OperatorEntry*>;

/// Whether the operator writes those of its inputs that hold state.
bool overwritesStates(BuiltinOperator code);

/// Says whether anything that runs later, in this call or the next, needs an operator's writes.
using WriteIsNeeded = std::function<bool(const OperatorEntry&)>;

/// The operators, in order, that compute `outputs` from `inputs`, and the writes to variables that
/// either they need or `isNeededLater` asks for.
Schedule scheduleOf(const Subgraph& graph, const Indices& inputs, const Indices& outputs,
                    const WriteIsNeeded& isNeededLater);

/// The same for a subgraph that an operator runs, with all its writes.
Schedule scheduleOfCallee(const Subgraph& graph);

}  // namespace cellfuse::lite
