#include "read/tensorflow/flow/structure.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_set>

namespace cellfuse::tf {
namespace {

constexpr int kNestingLimit = 64;
// Stands for a loop's entry as a whole: it reads what all its Enters read.
constexpr const char* kFrame = "_Frame";

bool isBackEdge(const Vertex& user, const Edge& input) {
  return user.op == "Merge" && input.from->op == "NextIteration";
}

Refusal irregular(const Vertex& vertex, std::string_view what) {
  return refuse(Reason::UnsupportedFeature, vertex.name,
                "the control flow is not that of tf.while_loop or tf.cond: {}", what);
}

void addFrames(FlowGraph& graph, const Vertices& needed) {
  std::unordered_map<std::string, Vertex*> frames;
  for (Vertex* enter : needed) {
    if (enter->op != "Enter") continue;
    Vertex*& frame = frames[enter->frame];
    if (!frame) frame = graph.add(enter->name, kFrame);
    frame->inputs.insert(frame->inputs.end(), enter->inputs.begin(), enter->inputs.end());
    frame->after.insert(frame->after.end(), enter->after.begin(), enter->after.end());
    enter->after = {frame};
  }
}

Vertices sortTopologically(const Vertices& needed) {
  std::unordered_map<const Vertex*, int> waiting;
  std::unordered_map<const Vertex*, Vertices> users;
  Vertices order;
  for (Vertex* vertex : needed) {
    Vertices earlier = vertex->after;
    for (const Edge& input : vertex->inputs)
      if (!isBackEdge(*vertex, input)) earlier.push_back(input.from);
    for (const Vertex* source : earlier) users[source].push_back(vertex);
    waiting[vertex] = static_cast<int>(earlier.size());
    if (earlier.empty()) order.push_back(vertex);
  }
  for (size_t next = 0; next < order.size(); ++next)
    for (Vertex* user : users[order[next]])
      if (--waiting[user] == 0) order.push_back(user);
  for (const Vertex* vertex : needed)
    if (waiting[vertex] > 0) malformedAt(vertex->name, "it depends on a cycle that is no loop");
  return order;
}

// Visits the vertices in order. A vertex runs in the innermost scope of its inputs; Enter and
// Switch lead into a scope, Exit and Merge out of one.
class ScopeFinder {
 public:
  explicit ScopeFinder(Structure& structure) : structure_(structure) {}

  void visit(Vertex& vertex) {
    if (vertex.op == "Merge" && vertex.inputs.size() > 1) {
      visitMerge(vertex);
    } else {
      vertex.scope = innermostScope(vertex);
      visitOther(vertex);
    }
    if (vertex.scope->depth > kNestingLimit)
      reject(Reason::Limit, vertex.name, "control flow is nested over {} deep", kNestingLimit);
    for (Edge& input : vertex.inputs) {
      if (input.from->role == Role::Alias) vertex.after.push_back(input.from);
      input = beforeAliases(input);
    }
  }

 private:
  const Scope* newScope(Scope scope) {
    scope.depth = scope.parent->depth + 1;
    return &structure_.scopes.emplace_back(scope);
  }

  static bool isLoopSwitch(const Vertex& vertex) {
    return vertex.op == "Switch" && vertex.inputs.size() == 2 &&
           beforeAliases(vertex.inputs[1]).from->op == "LoopCond";
  }

  const Scope* scopeOf(const Edge& edge) {
    const Vertex& from = *edge.from;
    if (from.op != "Switch" || isLoopSwitch(from)) return from.scope;
    const Edge selector = from.inputs[1];
    const Scope*& branch = branches_[{from.scope, selector.from->id, selector.index, edge.index}];
    if (!branch)
      branch = newScope({.parent = from.scope,
                         .selector = selector,
                         .branch = edge.index,
                         .caseCount = from.caseCount});
    return branch;
  }

  const Scope* innermostScope(const Vertex& vertex) {
    std::vector<const Scope*> scopes{structure_.top()};
    for (const Edge& input : vertex.inputs) scopes.push_back(scopeOf(input));
    for (const Vertex* earlier : vertex.after) scopes.push_back(earlier->scope);
    const Scope* innermost = *std::ranges::max_element(scopes, {}, &Scope::depth);
    for (const Scope* scope : scopes)
      if (!scope->contains(innermost))
        reject(irregular(vertex, "its inputs come from different loops or branches"));
    return innermost;
  }

  void visitOther(Vertex& vertex) {
    const std::string& op = vertex.op;
    const bool passesOn = op == "Identity" || op == "Enter" || op == "NextIteration" ||
                          op == "Switch" || op == "Merge";
    if ((passesOn || op == "Exit" || op == "LoopCond") &&
        vertex.inputs.size() != (op == "Switch" ? 2U : 1U))
      malformedAt(vertex.name, "{} cannot have {} inputs", op, vertex.inputs.size());
    if (passesOn || op == "IdentityN") vertex.role = Role::Alias;
    if (op == kFrame) vertex.scope = newScope({.parent = vertex.scope, .isLoop = true});
    if (op == "LoopCond" &&
        (!vertex.scope->isLoop || !conditions_.emplace(vertex.scope, vertex.inputs[0]).second))
      reject(irregular(vertex, "it is not the one condition of a loop"));
    if (op == "Exit") return visitExit(vertex);
    if (vertex.role == Role::Output && vertex.scope != structure_.top())
      reject(Reason::UnsupportedFeature, vertex.name,
             "the graph cannot be cut inside a loop or a branch");
  }

  void visitExit(Vertex& exit) {
    const Edge source = exit.inputs[0];
    if (!isLoopSwitch(*source.from) || source.index != 0 || !conditions_.contains(exit.scope))
      reject(irregular(exit, "it leaves a loop, but not when the loop's condition fails"));
    exit.role = Role::Exit;
    exit.inputs.push_back(conditions_[exit.scope]);
    exit.loop = exit.scope;
    exit.scope = exit.scope->parent;
  }

  // Optimisers leave such merges where they only order other nodes, and there they do no harm.
  void giveUpOn(Vertex& merge) {
    merge.defect = irregular(merge, "it does not join the branches of one conditional");
    merge.scope = scopeOf(merge.inputs[0]);
    for (const Edge& input : merge.inputs)
      while (!merge.scope->contains(scopeOf(input))) merge.scope = merge.scope->parent;
  }

  void visitMerge(Vertex& merge) {
    Edges& inputs = merge.inputs;
    if (isBackEdge(merge, inputs[0])) std::swap(inputs[0], inputs[1]);
    if (std::ranges::any_of(inputs, [&](const Edge& edge) { return isBackEdge(merge, edge); })) {
      if (inputs.size() != 2 || inputs[0].from->op != "Enter")
        reject(irregular(merge, "it does not join an Enter with a NextIteration"));
      merge.role = Role::Carried;
      merge.scope = inputs[0].from->scope;
      return;
    }

    const Scope& first = *scopeOf(inputs[0]);
    Edges sorted(1 + (first.caseCount > 0 ? first.caseCount : 2));
    sorted[0] = first.selector;
    for (const Edge& input : inputs) {
      const Scope& scope = *scopeOf(input);
      if (!scope.selector.from || scope.parent != first.parent ||
          scope.selector != first.selector || sorted.size() != inputs.size() + 1 ||
          scope.branch >= std::ssize(inputs) || sorted[1 + scope.branch].from)
        return giveUpOn(merge);
      sorted[1 + scope.branch] = input;
    }
    merge.role = Role::Choice;
    merge.scope = first.parent;
    merge.caseCount = first.caseCount;
    inputs = std::move(sorted);
  }

  Structure& structure_;
  std::map<std::tuple<const Scope*, int, int, int>, const Scope*> branches_;
  std::unordered_map<const Scope*, Edge> conditions_;
};

// The value that a vertex has whatever its loop or conditional does.
std::optional<Edge> invariantValue(Vertex& vertex) {
  const Edges& inputs = vertex.inputs;
  switch (vertex.role) {
    case Role::Carried:
      return inputs[1] == Edge{&vertex, 0} ? std::optional(inputs[0]) : std::nullopt;
    case Role::Exit:
      return inputs[0].from->scope != vertex.loop ? std::optional(inputs[0]) : std::nullopt;
    case Role::Choice:
      return std::equal(inputs.begin() + 2, inputs.end(), inputs.begin() + 1)
                 ? std::optional(inputs[1])
                 : std::nullopt;
    default:
      return std::nullopt;
  }
}

void bypassInvariants(const Vertices& order) {
  for (bool changed = true; changed;) {
    changed = false;
    for (Vertex* vertex : order) {
      for (Edge& input : vertex->inputs) {
        const Edge source = beforeAliases(input);
        if (source != input && vertex->role != Role::Carried) vertex->after.push_back(input.from);
        input = source;
      }
      if (const std::optional<Edge> value = invariantValue(*vertex)) {
        vertex->role = Role::Alias;
        vertex->inputs = {*value};
        changed = true;
      }
    }
  }
}

void join(Vertex& a, Vertex& b) {
  std::shared_ptr<Vertices> large = a.siblings;
  std::shared_ptr<Vertices> small = b.siblings;
  if (large == small) return;
  if (large->size() < small->size()) std::swap(large, small);
  for (Vertex* member : *small) {
    large->push_back(member);
    member->siblings = large;
  }
}

}  // namespace

Edge beforeAliases(Edge edge) {
  while (edge.from->role == Role::Alias) {
    const Vertex& alias = *edge.from;
    const int index = alias.op == "Switch" ? 0 : edge.index;
    const int results = alias.op == "IdentityN" ? static_cast<int>(alias.inputs.size()) : 1;
    if (index >= results) break;  // The importer reports it.
    edge = alias.inputs[index];
  }
  return edge;
}

bool isLoopEntry(const Vertex& vertex) { return vertex.op == kFrame; }

bool Scope::contains(const Scope* other) const {
  while (other && other != this) other = other->parent;
  return other != nullptr;
}

std::unique_ptr<Structure> findStructure(FlowGraph& graph, const Vertices& outputs) {
  auto structure = std::make_unique<Structure>();
  structure->scopes.emplace_back();
  addFrames(graph, verticesBehind(outputs, Follow::DataAndControl));
  structure->order = sortTopologically(verticesBehind(outputs, Follow::DataAndControl));

  ScopeFinder finder(*structure);
  for (Vertex* vertex : structure->order) finder.visit(*vertex);
  for (Vertex* vertex : structure->order) {
    if (vertex->role == Role::Carried && vertex->inputs[1].from->scope != vertex->scope)
      reject(irregular(*vertex, "its next value comes from another loop or from a branch"));
  }
  for (Vertex* vertex : structure->order) {
    const bool isFixed = vertex->op == "Const" || vertex->role == Role::Variable;
    if (isFixed && vertex->inputs.empty()) vertex->scope = structure->top();
  }
  bypassInvariants(structure->order);
  return structure;
}

void groupResults(const Vertices& live) {
  std::unordered_map<const Scope*, Vertex*> firstExits;
  // For a vertex in a branch and a depth: a Choice at that depth that needs it.
  std::map<std::pair<int, int>, Vertex*> owners;
  for (Vertex* result : live) {
    if (result->role != Role::Exit && result->role != Role::Choice) continue;
    result->siblings = std::make_shared<Vertices>(1, result);
    if (result->role == Role::Exit) {
      join(*firstExits.try_emplace(result->loop, result).first->second, *result);
      continue;
    }
    for (Edges pending = result->inputs; !pending.empty();) {
      const Vertex& vertex = *pending.back().from;
      pending.pop_back();
      if (vertex.scope->depth <= result->scope->depth) continue;
      const auto [owner, isNew] = owners.try_emplace({vertex.id, result->scope->depth}, result);
      join(*owner->second, *result);
      if (isNew) pending.insert(pending.end(), vertex.inputs.begin(), vertex.inputs.end());
    }
  }
}

Interior interiorBehind(const Edges& values, const Scope& outer) {
  Interior interior;
  std::unordered_set<const Vertex*> seen;
  const auto visit = [&](const Edge& edge) {
    if (!seen.insert(edge.from).second) return;
    const bool isInside = edge.from->scope->depth > outer.depth;
    (isInside ? interior.vertices : interior.captures).push_back(edge.from);
  };
  std::ranges::for_each(values, visit);
  for (size_t next = 0; next < interior.vertices.size(); ++next)
    std::ranges::for_each(interior.vertices[next]->inputs, visit);
  return interior;
}

Strings structureOps() {
  return {"Enter", "Exit", "Identity", "IdentityN", "LoopCond", "Merge", "NextIteration", "Switch"};
}

}  // namespace cellfuse::tf
