#include "read/tensorflow/flow/calls.h"

#include <algorithm>
#include <unordered_set>

#include "support/words.h"

namespace cellfuse::tf {
namespace {

constexpr int kCallDepthLimit = 100;

std::string functionIn(const Vertex& call, std::string_view attribute) {
  const Strings names = call.def.functionsAttr(attribute);
  return names.empty() ? std::string() : names.front();
}

Vertex* inlineFunction(FlowGraph& graph, const Vertex& call, const std::string& name,
                       const Edges& arguments, Vertex* start) {
  const FunctionDef* function = graph.function(name);
  if (!function) malformedAt(call.name, "it calls '{}', which is not in the file", name);
  return graph.instantiate(*function, call, arguments, start);
}

// Each expansion returns an IdentityN of the call's results. `start` runs after all its inputs.

Vertex* expandCall(FlowGraph& graph, const Vertex& call, Vertex* start) {
  const std::string name = graph.function(call.op) ? call.op : functionIn(call, "f");
  return inlineFunction(graph, call, name, call.inputs, start);
}

Vertex* expandWhile(FlowGraph& graph, const Vertex& call, Vertex* start) {
  const auto add = [&](const char* op, Edges inputs) {
    return Edge{graph.add(call.name, op, std::move(inputs)), 0};
  };
  // A last variable without a value orders the effects of the steps.
  Edges initial = call.inputs;
  initial.push_back({start, 0});
  Edges merges;
  for (const Edge& value : initial) {
    const Edge enter = add("Enter", {value});
    enter.from->frame = fmt::format("#{}", call.id);
    merges.push_back(add("Merge", {enter}));
  }
  Vertex* test = inlineFunction(graph, call, functionIn(call, "cond"),
                                {merges.begin(), merges.end() - 1}, merges.back().from);
  const Edge condition = add("LoopCond", {{test, 0}});

  Edges arguments;
  Edges exits;
  for (const Edge& merge : merges) {
    Vertex* gate = add("Switch", {merge, condition}).from;
    exits.push_back(add("Exit", {{gate, 0}}));
    arguments.push_back(add("Identity", {{gate, 1}}));
  }
  Vertex* step = inlineFunction(graph, call, functionIn(call, "body"),
                                {arguments.begin(), arguments.end() - 1}, arguments.back().from);
  if (step->inputs.size() != call.inputs.size() || test->inputs.size() != 1)
    malformedAt(call.name, "the loop's functions do not fit its inputs");
  for (int i = 0; i < std::ssize(merges); ++i) {
    const Edge next = i < std::ssize(call.inputs)
                          ? Edge{step, i}
                          : Edge{graph.add(call.name, "NoOp", {}, {step}), 0};
    merges[i].from->inputs.push_back(add("NextIteration", {next}));
  }
  return graph.add(call.name, "IdentityN", {exits.begin(), exits.end() - 1}, {exits.back().from});
}

Vertex* expandBranches(FlowGraph& graph, const Vertex& call, Vertex* start,
                       const Strings& functions, int caseCount) {
  if (call.inputs.empty() || functions.empty())
    malformedAt(call.name, "it has no selector or no branches");
  const Edge selector = call.inputs.front();
  Vertex* gate = graph.add(call.name, "Switch", {selector, selector}, {start});
  gate->caseCount = caseCount;

  Vertices branches;
  Vertex* done = graph.add(call.name, "Merge");
  for (int i = 0; i < std::ssize(functions); ++i) {
    Vertex* branch =
        inlineFunction(graph, call, functions[i], {call.inputs.begin() + 1, call.inputs.end()},
                       graph.add(call.name, "Identity", {{gate, i}}));
    if (i > 0 && branch->inputs.size() != branches.front()->inputs.size())
      malformedAt(call.name, "its branches differ in their results");
    branches.push_back(branch);
    done->inputs.push_back({graph.add(call.name, "NoOp", {}, {branch}), 0});
  }
  Vertex* results = graph.add(call.name, "IdentityN", {}, {done});
  for (int i = 0; i < std::ssize(branches.front()->inputs); ++i) {
    Vertex* merge = graph.add(call.name, "Merge");
    for (Vertex* branch : branches) merge->inputs.push_back({branch, i});
    results->inputs.push_back({merge, 0});
  }
  return results;
}

Vertex* expandIf(FlowGraph& graph, const Vertex& call, Vertex* start) {
  return expandBranches(graph, call, start,
                        {functionIn(call, "else_branch"), functionIn(call, "then_branch")}, 0);
}

Vertex* expandCase(FlowGraph& graph, const Vertex& call, Vertex* start) {
  const Strings functions = call.def.functionsAttr("branches");
  return expandBranches(graph, call, start, functions, static_cast<int>(functions.size()));
}

using Expansion = Vertex* (*)(FlowGraph&, const Vertex&, Vertex*);

constexpr std::pair<std::string_view, Expansion> kExpansions[] = {
    {"Case StatelessCase", expandCase},
    {"If StatelessIf", expandIf},
    {"PartitionedCall StatefulPartitionedCall", expandCall},
    {"While StatelessWhile", expandWhile},
};

Expansion expansionOf(const FlowGraph& graph, const Vertex& vertex) {
  if (vertex.defect) return nullptr;
  for (const auto& [ops, expansion] : kExpansions)
    if (hasWord(ops, vertex.op)) return expansion;
  return graph.function(vertex.op) ? expandCall : nullptr;
}

void expand(FlowGraph& graph, Vertex& call, Expansion expansion, int depth) {
  if (depth >= kCallDepthLimit)
    reject(Reason::Limit, call.name, "calls are recursive, or nested over {} deep", depth);
  Vertex* start = graph.add(call.name, "NoOp", call.inputs, call.after);
  Vertex* results = expansion(graph, call, start);
  call.op = "IdentityN";
  call.inputs = results->inputs;
  call.after = {results};
}

}  // namespace

void expandCalls(FlowGraph& graph, const Vertices& roots) {
  std::vector<int> depths;  // By id: how many calls a vertex was copied through.
  std::unordered_set<const Vertex*> seen(roots.begin(), roots.end());
  Vertices pending = roots;
  const auto visit = [&](Vertex* vertex) {
    if (seen.insert(vertex).second) pending.push_back(vertex);
  };
  while (!pending.empty()) {
    Vertex& vertex = *pending.back();
    pending.pop_back();
    if (const Expansion expansion = expansionOf(graph, vertex)) {
      depths.resize(graph.vertices().size());
      const int depth = depths[vertex.id];
      try {
        expand(graph, vertex, expansion, depth);
      } catch (const Rejected& rejected) {
        vertex.defect = rejected.refusal;
      }
      depths.resize(graph.vertices().size(), depth + 1);
    }
    for (const Edge& input : vertex.inputs) visit(input.from);
    std::ranges::for_each(vertex.after, visit);
  }
}

Strings callOps() {
  Strings ops;
  for (const auto& entry : kExpansions)
    for (const std::string_view op : wordsOf(entry.first)) ops.emplace_back(op);
  return ops;
}

}  // namespace cellfuse::tf
