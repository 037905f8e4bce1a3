#include "passes/impossible_branches.h"

#include <algorithm>
#include <utility>

#include "ir/kept_state.h"
#include "ops/infer/validate.h"
#include "ops/query.h"
#include "rewrite/driver.h"
#include "rewrite/run_time_check.h"

namespace cellfuse {
namespace passes {
namespace {

Value* guardedBy(const Term& guard, Value* value) {
  const Term plain = guard.with(value);
  if (isFloat(value->dtype())) return plain * guard.cast(value->dtype());
  return where(guard > 0, plain, plain.number(0));
}

/// "sr=16000", if an input's being that number or flag is what chooses the branch.
std::optional<std::string> settingThatChooses(const Node& choice, bool condition) {
  Value* chooser = beforeReshapes(choice.operand(0));
  std::string value = condition ? "true" : "false";
  if (const Node* test = chooser->producer(Op::Equal); test && condition) {
    const int known = test->operand(0)->constant() ? 0 : 1;
    const std::optional<double> number = constantScalar(test->operand(known));
    if (!number) return std::nullopt;
    chooser = beforeReshapes(test->operand(1 - known));
    value = fmt::format("{}", *number);
  }
  const Graph& graph = choice.graph();
  if (!chooser->isArgument() || chooser->region() != &graph.body() ||
      std::cmp_greater_equal(chooser->index(), ownPortCount(graph.inputs)))
    return std::nullopt;
  return graph.inputs[chooser->index()].name + "=" + value;
}

Warning warningAbout(const Node& choice, bool keepsThen, const Refusal& fault) {
  Warning found = warning(Reason::Usage, choice.loc(),
                          "its {} branch cannot run at these sizes and is left out; where the "
                          "source takes it and fails, the result fails too",
                          keepsThen ? "else" : "then")
                      .note(fmt::format("at {}, {}", fault.node, fault.message));
  if (const std::optional<std::string> setting = settingThatChooses(choice, keepsThen))
    found.advise(fmt::format("--set {} always takes the other branch", *setting));
  return found;
}

Result<Patch> dropImpossibleBranch(Node& root, std::vector<Diagnostic>& warnings) {
  const std::optional<Refusal> faults[] = {certainFaultIn(root.region(0)),
                                           certainFaultIn(root.region(1))};
  if (faults[0].has_value() == faults[1].has_value()) return noMatch();
  const bool keepsThen = !faults[0];
  const Region& kept = root.region(keepsThen ? 0 : 1);
  const auto canBeGuarded = [](const Value* value) {
    return value->type().isTensor() && isNumeric(value->dtype());
  };
  if (!std::ranges::all_of(kept.results(), canBeGuarded)) return noMatch();

  Patch patch(root);
  const Term condition(patch, patch.reshape(root.operand(0), {}));
  const Term guard = oneOrFailure(keepsThen ? condition : condition.apply(Op::Not));
  ValueMap map;
  Values results = patch.inlineRegion(kept, map);
  for (Value*& result : results) result = guardedBy(guard, result);
  patch.replaceResults(root, results);
  warnings.push_back(warningAbout(root, keepsThen, faults[keepsThen ? 1 : 0].value_or(Refusal())));
  return patch;
}

}  // namespace
}  // namespace passes

Result<bool> dropImpossibleBranches(Graph& graph, std::vector<Diagnostic>& warnings) {
  if (!graph.mayHave(Op::If)) return false;
  for (const Node* node : graph.body().nodes()) {
    if (!node->is(Op::If) || !certainFaultIn(node->region(1))) continue;
    if (std::optional<Refusal> fault = certainFaultIn(node->region(0)))
      return std::move(*fault).note(fmt::format("nor can the other branch of {}", node->loc()));
  }
  return applyRule(graph, "drop-impossible-branch", on<Op::If>,
                   [&](Node& root) { return passes::dropImpossibleBranch(root, warnings); });
}

}  // namespace cellfuse
