#include "passes/simplify.h"

#include <vector>

#include "passes/rules.h"
#include "shapes/infer.h"

namespace cellfuse {

bool simplify(Graph& graph) {
  using namespace passes;
  std::vector<Rule> rules;
  for (const auto group :
       {foldingRules(), controlFlowRules(), arithmeticRules(), blendRules(), activationRules(),
        reshapeRules(), viewRules(), transposeRules(), sliceRules(), sequenceRules()})
    rules.insert(rules.end(), group.begin(), group.end());

  // Every round leaves a correct graph, so stopping early only leaves it less tidy.
  constexpr int kMostRounds = 20;
  bool changed = false;
  for (int round = 0; round < kMostRounds; ++round) {
    inferGraph(graph);
    changed |= applyRules(graph, rules);
    if (!mergeCommonValues(graph) && !readSizesEarly(graph)) break;
    changed = true;
  }
  return changed;
}

}  // namespace cellfuse
