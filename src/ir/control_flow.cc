#include "ir/control_flow.h"
#include <algorithm>

namespace cellfuse {

LoopView::LoopView(const Node& loop)
    : body(loop.region()),
      tripCount(loop.operand(0)),
      initialCondition(loop.operand(1)),
      iteration(body.argument(0)),
      conditionArgument(body.argument(1)),
      nextCondition(body.results().at(0)) {
  const int stateCount = loop.operandCount() - 2;
  for (int i = 0; i < stateCount; ++i)
    states.push_back(
        {loop.operand(i + 2), body.argument(i + 2), body.results().at(i + 1), loop.result(i)});
  for (int i = stateCount; i < loop.resultCount(); ++i)
    outputs.push_back({body.results().at(i + 1), loop.result(i)});
}

int stateCountOf(const Node& scan) {
  return scan.operandCount() - static_cast<int>(std::clamp<int64_t>(
                                   scan.attrs().getInt("num_scan_inputs"), 0, INT32_MAX));
}

ScanView::ScanView(const Node& scan) : body(scan.region()) {
  const int stateCount = stateCountOf(scan);
  for (int i = 0; i < stateCount; ++i)
    states.push_back({scan.operand(i), body.argument(i), body.results().at(i), scan.result(i)});
  for (int i = stateCount; i < scan.operandCount(); ++i)
    inputs.push_back({body.argument(i), scan.operand(i)});
  for (int i = stateCount; i < scan.resultCount(); ++i)
    outputs.push_back({body.results().at(i), scan.result(i)});
}

}  // namespace cellfuse
