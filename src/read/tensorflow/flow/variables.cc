#include "read/tensorflow/flow/variables.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_set>

namespace cellfuse::tf {
namespace {

// The shared name that asks TensorFlow for a variable of its own.
constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

bool overwrites(const Vertex& vertex) {
  return vertex.op == "Assign" || vertex.op == "AssignVariableOp";
}

bool writesFirstInput(const Vertex& vertex) {
  const std::string& op = vertex.op;
  if (op == "ScatterNd") return false;
  for (const char* start : {"Assign", "Apply", "SparseApply", "Scatter", "ResourceApply",
                            "ResourceSparseApply", "ResourceScatter", "Rng"})
    if (op.starts_with(start)) return true;
  return op.ends_with("StridedSliceAssign") || op.ends_with("CountUpTo");
}

struct Accesses {
  Vertices handles;
  Vertices writes;
};

/// What a variable holds at some place in the graph.
struct Version {
  /// Null for the saved value.
  Vertex* value = nullptr;
  const Scope* scope = nullptr;
  const Version* before = nullptr;
  /// The writes that it takes in, by their position in Accesses::writes.
  std::vector<bool> writes;
  size_t number = 0;

  bool supersedes(const Version& other) const {
    for (size_t i = 0; i < writes.size(); ++i)
      if (other.writes[i] && !writes[i]) return false;
    return number >= other.number || writes != other.writes;
  }
};

using Versions = std::vector<const Version*>;

// Puts one variable into SSA form. Versions flow along the data and control edges; a loop that
// writes gets one more loop variable, and a conditional that writes one more result.
class Sequencer {
 public:
  Sequencer(FlowGraph& graph, const Structure& structure, const Accesses& accesses,
            const std::unordered_set<const Vertex*>& written)
      : graph_(graph), accesses_(accesses), written_(written) {
    versions_.push_back(
        {nullptr, structure.top(), nullptr, std::vector<bool>(accesses.writes.size())});
    for (Vertex* vertex : structure.order) visit(*vertex);
    for (const Scope& scope : structure.scopes)
      if (const auto loop = loops_.find(&scope); loop != loops_.end())
        loop->second.carried->value->inputs.push_back(
            valueIn(*join(loop->second.ends, &scope), &scope));
    Versions atOutputs;
    for (const Vertex* vertex : structure.order)
      if (vertex->role == Role::Output) atOutputs.push_back(after_.at(vertex));
    last_ = valueIn(*join(atOutputs, structure.top()), structure.top());
  }

  Edge last() const { return last_; }

  /// The vertices that were added.
  const Vertices& added() const { return added_; }

 private:
  struct Loop {
    const Version* carried = nullptr;
    const Version* result = nullptr;
    const Vertex* condition = nullptr;
    Versions ends;  // What the variable holds wherever a step ends.
  };

  Version* newVersion(Vertex* value, const Scope* scope, const Version& before) {
    return &versions_.emplace_back(Version{value, scope, &before, before.writes, versions_.size()});
  }

  static void takeIn(Version& version, const Versions& others) {
    for (const Version* other : others)
      for (size_t i = 0; i < version.writes.size(); ++i)
        if (other->writes[i]) version.writes[i] = true;
  }

  Vertex* add(Role role, const Scope* scope, Edges inputs) {
    Vertex* vertex = graph_.add(accesses_.handles.front()->name, "Merge", std::move(inputs));
    vertex->role = role;
    vertex->scope = scope;
    added_.push_back(vertex);
    return vertex;
  }

  // It is an error only if an output needs it.
  Vertex* unknown(const Scope* scope, std::string_view why) {
    Vertex* vertex = add(Role::Operator, scope, {});
    vertex->defect = refuse(Reason::UnsupportedFeature, vertex->name,
                            "this variable's value is not settled where it is read: {}", why);
    return vertex;
  }

  Edge valueIn(const Version& version, const Scope* scope) {
    if (!version.scope->contains(scope))
      return {unknown(scope, "a loop or a branch assigns it, but does not end before the read"), 0};
    return {version.value ? version.value : accesses_.handles.front(), 0};
  }

  // A condition that is itself a reference to a variable would be read at the wrong time.
  Edge conditionIn(const Edge& condition, const Scope* scope) {
    const Edge source = beforeAliases(condition);
    if (!written_.contains(source.from)) return source;
    return {unknown(scope, "it depends on a condition that is assigned too"), 0};
  }

  const Version* join(const Versions& versions, const Scope* scope) {
    const Version* latest = &versions_.front();
    for (const Version* version : versions)
      if (version != latest && version->supersedes(*latest)) latest = version;
    const auto isTakenIn = [&](const Version* v) { return v == latest || latest->supersedes(*v); };
    if (std::ranges::all_of(versions, isTakenIn)) return latest;
    Version* race =
        newVersion(unknown(scope, "nothing orders the assignments before it"), scope, *latest);
    takeIn(*race, versions);
    return race;
  }

  const Version* joinBranches(const Versions& versions, const Scope* scope) {
    const Scope* some = nullptr;
    Versions outside;
    for (const Version* version : versions) {
      if (version->scope->parent == scope && !version->scope->isLoop) {
        if (some && some->selector != version->scope->selector) return join(versions, scope);
        some = version->scope;
        while (!version->scope->contains(scope)) version = version->before;
      }
      outside.push_back(version);
    }
    const Version* before = join(outside, scope);
    if (!some) return before;
    Edges inputs{conditionIn(some->selector, scope)};
    for (int branch = 0; branch < (some->caseCount > 0 ? some->caseCount : 2); ++branch) {
      Versions inside{before};
      const Scope* own = scope;
      for (const Version* version : versions) {
        if (version->scope->parent != scope || version->scope->branch != branch) continue;
        inside.push_back(version);
        own = version->scope;
      }
      inputs.push_back(valueIn(*join(inside, own), own));
    }
    Version* chosen = newVersion(add(Role::Choice, scope, std::move(inputs)), scope, *before);
    chosen->value->caseCount = some->caseCount;
    takeIn(*chosen, versions);
    return chosen;
  }

  const Version* enterLoop(const Scope* scope, const Version& before) {
    const auto isInside = [&](const Vertex* write) { return scope->contains(write->scope); };
    if (std::ranges::none_of(accesses_.writes, isInside)) return &before;
    Vertex* carried = add(Role::Carried, scope, {valueIn(before, scope->parent)});
    return loops_[scope].carried = newVersion(carried, scope, before);
  }

  const Version* leaveLoop(const Scope* scope) {
    Loop& loop = loops_.at(scope);
    if (loop.result) return loop.result;
    Vertex* exit = add(Role::Exit, scope->parent,
                       {valueIn(*after_.at(loop.condition), scope),
                        conditionIn(loop.condition->inputs[0], scope)});
    exit->loop = scope;
    Version* result = newVersion(exit, scope->parent, *loop.carried->before);
    for (size_t i = 0; i < result->writes.size(); ++i)
      if (scope->contains(accesses_.writes[i]->scope)) result->writes[i] = true;
    return loop.result = result;
  }

  const Version* versionAt(const Vertex& vertex) {
    if (loops_.contains(vertex.loop)) return leaveLoop(vertex.loop);
    Versions earlier;
    const auto consider = [&](const Vertex* other) {
      const auto found = after_.find(other);
      if (found != after_.end() && (earlier.empty() || earlier.back() != found->second))
        earlier.push_back(found->second);
    };
    for (const Edge& input : vertex.inputs) consider(input.from);
    std::ranges::for_each(vertex.after, consider);
    if (vertex.op == "Merge" && !vertex.defect) return joinBranches(earlier, vertex.scope);
    const Version* version = join(earlier, vertex.scope);
    return isLoopEntry(vertex) ? enterLoop(vertex.scope, *version) : version;
  }

  void visit(Vertex& vertex) {
    const Version* version = after_[&vertex] = versionAt(vertex);
    if (const auto loop = loops_.find(vertex.scope); loop != loops_.end()) {
      if (vertex.op == "LoopCond") loop->second.condition = &vertex;
      if (vertex.op == "LoopCond" || vertex.op == "NextIteration")
        loop->second.ends.push_back(version);
    }
    const auto write = std::ranges::find(accesses_.writes, &vertex);
    const bool writes = write != accesses_.writes.end();
    if (vertex.role != Role::Alias) redirectReads(vertex, *version);
    if (!writes) return;
    // The old value is not needed, and may not even be saved.
    if (overwrites(vertex)) vertex.inputs.front() = vertex.inputs.back();
    Version* next = newVersion(&vertex, vertex.scope, *version);
    next->writes[write - accesses_.writes.begin()] = true;
    after_[&vertex] = next;
  }

  void redirectReads(Vertex& vertex, const Version& version) {
    // These read inside or in front of the loop or conditional that made this version.
    const bool joins =
        vertex.role == Role::Carried || vertex.role == Role::Exit || vertex.role == Role::Choice;
    const bool isOwn = joins && version.value && version.value->role == vertex.role &&
                       version.scope == vertex.scope;
    for (Edge& input : vertex.inputs) {
      if (std::ranges::count(accesses_.handles, input.from) == 0) continue;
      if (isOwn) {
        vertex.defect = refuse(Reason::UnsupportedFeature, vertex.name,
                               "it passes on a reference to {}, which a loop or a branch assigns",
                               input.from->name);
      } else if (version.value) {
        input = valueIn(version, vertex.scope);
      }
    }
  }

  FlowGraph& graph_;
  const Accesses& accesses_;
  const std::unordered_set<const Vertex*>& written_;
  std::deque<Version> versions_;
  std::unordered_map<const Vertex*, const Version*> after_;
  std::unordered_map<const Scope*, Loop> loops_;
  Vertices added_;
  Edge last_;
};

}  // namespace

std::string variableKey(const Vertex& variable) {
  const std::string shared = variable.def.stringAttr("shared_name");
  return variable.def.stringAttr("container") + "\n" +
         (shared.empty() || shared == kAnonymous ? variable.name : shared);
}

Writes orderVariables(FlowGraph& graph, const Structure& structure) {
  std::map<std::string, Accesses> variables;
  // A TF1 assignment returns the variable, which may be assigned again.
  std::unordered_map<const Vertex*, Accesses*> referents;
  for (Vertex* vertex : structure.order) {
    if (vertex->role == Role::Variable) {
      referents[vertex] = &variables[variableKey(*vertex)];
      referents[vertex]->handles.push_back(vertex);
    } else if (writesFirstInput(*vertex) && !vertex->inputs.empty()) {
      if (Accesses* accesses = referents[vertex->inputs[0].from]) {
        referents[vertex] = accesses;
        accesses->writes.push_back(vertex);
      }
    }
  }
  Writes writes;
  Vertices& written = writes.vertices;
  for (const auto& [key, accesses] : variables)
    if (!accesses.writes.empty())
      written.insert(written.end(), accesses.handles.begin(), accesses.handles.end());
  const std::unordered_set<const Vertex*> handles(written.begin(), written.end());
  for (const auto& [key, accesses] : variables) {
    if (accesses.writes.empty()) continue;
    const Sequencer sequencer(graph, structure, accesses, handles);
    written.insert(written.end(), sequencer.added().begin(), sequencer.added().end());
    writes.variables.push_back({accesses.handles, sequencer.last()});
  }
  return writes;
}

}  // namespace cellfuse::tf
