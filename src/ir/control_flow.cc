#include "ir/control_flow.h"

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

ScanView::ScanView(const Node& scan) : body(scan.region()) {
  const int stateCount =
      scan.operandCount() - static_cast<int>(scan.attrs().getInt("num_scan_inputs"));
  for (int i = 0; i < stateCount; ++i)
    states.push_back({scan.operand(i), body.argument(i), body.results().at(i), scan.result(i)});
  for (int i = stateCount; i < scan.operandCount(); ++i)
    inputs.push_back({body.argument(i), scan.operand(i)});
  for (int i = stateCount; i < scan.resultCount(); ++i)
    outputs.push_back({body.results().at(i), scan.result(i)});
}

}  // namespace cellfuse
