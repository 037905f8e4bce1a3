#include "read/tflite/schedule.h"

#include <algorithm>
#include <ranges>

namespace cellfuse::lite {

using enum BuiltinOperator;

bool overwritesStates(BuiltinOperator code) {
  return code == LSTM || code == RNN || code == SVDF || code == UNIDIRECTIONAL_SEQUENCE_LSTM ||
         code == UNIDIRECTIONAL_SEQUENCE_RNN || code == BIDIRECTIONAL_SEQUENCE_LSTM ||
         code == BIDIRECTIONAL_SEQUENCE_RNN;
}

Schedule scheduleOf(const Subgraph& graph, const Indices& inputs, const Indices& outputs,
                    const WriteIsNeeded& isNeededLater) {
  std::vector<bool> isGiven(graph.tensors.size());
  std::vector<bool> isNeeded(graph.tensors.size());
  for (const int tensor : inputs) isGiven[tensor] = true;
  for (const int tensor : outputs) isNeeded[tensor] = true;
  bool needsVariables = false;
  Schedule schedule;
  for (const OperatorEntry& op : std::views::reverse(graph.operators)) {
    const auto isComputed = [&](int tensor) { return isNeeded[tensor] && !isGiven[tensor]; };
    const auto isNeededState = [&](int tensor) {
      return graph.holdsState(tensor) && isNeeded[tensor];
    };
    const bool mayWrite = op.code == ASSIGN_VARIABLE || !op.callees.empty();
    const bool runs = std::ranges::any_of(op.outputs, isComputed) || (mayWrite && needsVariables) ||
                      isNeededLater(op) ||
                      (overwritesStates(op.code) && std::ranges::any_of(op.inputs, isNeededState));
    if (!runs && op.code != VAR_HANDLE) continue;
    schedule.push_back(&op);
    for (const int tensor : op.outputs) isNeeded[tensor] = false;
    for (const int tensor : op.inputs)
      if (tensor >= 0) isNeeded[tensor] = true;
    needsVariables |= op.code == READ_VARIABLE || (!op.callees.empty() && op.code != CALL_ONCE);
  }
  std::ranges::reverse(schedule);
  return schedule;
}

Schedule scheduleOfCallee(const Subgraph& graph) {
  // An operator may overwrite an input, so none counts as given.
  return scheduleOf(graph, {}, graph.outputs, [&](const OperatorEntry& op) {
    const auto isState = [&](int tensor) { return graph.holdsState(tensor); };
    return op.code == ASSIGN_VARIABLE || !op.callees.empty() ||
           (overwritesStates(op.code) && std::ranges::any_of(op.inputs, isState));
  });
}

}  // namespace cellfuse::lite
