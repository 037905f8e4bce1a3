#include "ir/verify.h"

#include <algorithm>

#include "ir/cell.h"
#include "ir/control_flow.h"
#include "ir/walk.h"

namespace cellfuse {
namespace {

bool hasSignature(const Region& region, int64_t arguments, int64_t results) {
  return std::ssize(region.arguments()) == arguments && std::ssize(region.results()) == results;
}

bool arePresent(const Node& node, int from) {
  for (int i = from; i < node.operandCount(); ++i)
    if (!node.operand(i)) return false;
  return true;
}

Refusal broken(const Node& node, std::string_view what) {
  return refuse(Reason::Internal, node.loc(), "invalid IR: {} {}", node.opName(), what);
}

Status verifyRegion(const Region& region);

Status verifyNode(const Node& node) {
  for (const Value* operand : node.operands())
    if (operand && !dominates(operand, node))
      return broken(node, "uses a value that is not defined before it");
  for (const Value* result : node.results())
    for (const Use& use : result->uses())
      if (use.user->operand(use.operand) != result || !ancestorIn(*use.user, *node.parent()))
        return broken(node, "has a result that is used outside its region");
  if (node.is(Op::Yield) && !arePresent(node, 0)) return broken(node, "lacks a value");
  if (!regionsFit(node)) return broken(node, "does not fit its regions");
  if (isCell(node.op())) CF_TRY(verifyCell(node));
  for (const auto& region : node.regions()) CF_TRY(verifyRegion(*region));
  return ok();
}

Status verifyRegion(const Region& region) {
  for (const Node* node = region.front(); node; node = node->next()) CF_TRY(verifyNode(*node));
  return ok();
}

}  // namespace

bool regionsFit(const Node& node) {
  const int operands = node.operandCount();
  const int results = node.resultCount();
  const size_t regions = node.regions().size();
  switch (node.op()) {
    case Op::If:
      return regions == 2 && operands == 1 && arePresent(node, 0) &&
             hasSignature(node.region(0), 0, results) && hasSignature(node.region(1), 0, results);
    case Op::Loop:
      return regions == 1 && operands >= 2 && results >= operands - 2 && arePresent(node, 2) &&
             hasSignature(node.region(), operands, results + 1);
    case Op::Scan: {
      const int states = stateCountOf(node);
      return regions == 1 && states >= 0 && states < operands && results >= states &&
             arePresent(node, 0) && hasSignature(node.region(), operands, results);
    }
    case Op::SequenceMap:
      return regions == 1 && arePresent(node, 0) && hasSignature(node.region(), operands, results);
    case Op::Foreign:
      return node.foreign() && regions == node.foreign()->regionNames.size();
    default:
      return regions == 0;
  }
}

Status verify(const Graph& graph) {
  if (!hasSignature(graph.body(), std::ssize(graph.inputs), std::ssize(graph.outputs)))
    return refuse(Reason::Internal, {}, "invalid IR: the ports do not match the body");
  return verifyRegion(graph.body());
}

}  // namespace cellfuse
