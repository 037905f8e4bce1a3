#include "read/cntk/importer.h"

#include <fmt/format.h>

#include <map>
#include <ranges>

#include "read/cntk/ops/lowering.h"

namespace cellfuse::cntk {
namespace {

void checkSupport(const std::vector<Group>& groups) {
  std::map<std::string, Functions> byName;
  Location first;
  for (const Group& group : groups) {
    for (const Function* function : group.functions) {
      if (findLowering(function->op)) continue;
      if (byName.empty()) first = function->location();
      byName[function->opName].push_back(function);
    }
  }
  if (byName.empty()) return;
  Refusal refusal =
      refuse(Reason::UnsupportedOperator, first, "the outputs need unsupported primitives: {}",
             fmt::join(std::views::keys(byName), ", "));
  for (const auto& [name, functions] : byName) {
    refusal.notes.push_back(fmt::format("{}: {}", name, functions.front()->location()));
    if (functions.size() > 1)
      refusal.notes.back() += fmt::format(" and {} more", functions.size() - 1);
  }
  reject(std::move(refusal).advise("--inputs and --outputs can cut the graph to leave them out"));
}

/// The variables that sums and slices alone lead into a sum inside a cycle.
VariableSet gateTerms(const std::vector<Group>& groups) {
  VariableSet terms;
  for (const Group& group : std::views::reverse(groups)) {
    for (const Function* function : group.functions) {
      const bool passesOn = (function->op == Primitive::Plus || function->op == Primitive::Slice) &&
                            (group.isCycle || terms.contains(function->results.front()));
      if (!passesOn) continue;
      for (const Variable* input : function->inputs) terms.insert(input->source);
    }
  }
  return terms;
}

/// The variables that are read outside the group that computes them.
VariableSet escaping(const std::vector<Group>& groups, const Variables& wanted) {
  VariableSet read(wanted.begin(), wanted.end());
  for (const Group& group : groups) {
    const std::unordered_set members(group.functions.begin(), group.functions.end());
    for (const Function* function : group.functions)
      for (const Variable* input : function->inputs)
        if (!members.contains(input->source->producer)) read.insert(input->source);
  }
  return read;
}

}  // namespace

void importVariables(Graph& graph, const Variables& wanted, FlowMap& flows) {
  const std::vector<Group> groups =
      schedule(wanted, [&](const Variable* v) { return flows.contains(v); });
  checkSupport(groups);
  const VariableSet read = escaping(groups, wanted);
  const VariableSet terms = gateTerms(groups);
  const auto addWeight = [&](const Variable* variable) {
    if (!variable->producer && !flows.contains(variable))
      flows[variable] = {graph.constant(variable->value)};
  };
  Builder b(graph.body());
  for (const Group& group : groups) {
    for (const Function* function : group.functions)
      for (const Variable* input : function->inputs) addWeight(input->source);
    if (group.isCycle) {
      lowerRecurrence(b, group.functions, read, flows);
      continue;
    }
    const Function& function = *group.functions.front();
    Call call{.b = b, .function = function, .feedsGates = terms.contains(function.results.front())};
    for (const Variable* input : function.inputs) call.operands.push_back(flows.at(input->source));
    const Flows results = lower(std::move(call));
    for (size_t i = 0; i < function.results.size(); ++i)
      flows.emplace(function.results[i], results[i]);
  }
  for (const Variable* variable : wanted) addWeight(variable);
}

}  // namespace cellfuse::cntk
