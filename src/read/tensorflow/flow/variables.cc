#include "read/tensorflow/flow/variables.h"

#include <algorithm>
#include <map>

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

class Sequencer {
 public:
  Sequencer(const Vertices& order, const Accesses& accesses) : accesses_(accesses) {
    for (Vertex* vertex : order) {
      position_.emplace(vertex, position_.size());
      visit(*vertex);
    }
  }

 private:
  Vertex* writeIn(const Scope& loop) const {
    const auto found = std::ranges::find_if(
        accesses_.writes, [&](const Vertex* write) { return loop.contains(write->scope); });
    return found == accesses_.writes.end() ? nullptr : *found;
  }

  Vertex* lastWriteBefore(const Vertex& vertex) {
    Vertex* last = vertex.loop ? writeIn(*vertex.loop) : nullptr;
    if (last) return last;
    const auto consider = [&](const Vertex* earlier) {
      Vertex* write = lastWrite_[earlier];
      if (write && (!last || position_[write] > position_[last])) last = write;
    };
    for (const Edge& input : vertex.inputs) consider(input.from);
    std::ranges::for_each(vertex.after, consider);
    return last;
  }

  bool isUncertain(const Vertex& read, const Vertex* write) const {
    if (write && !write->scope->contains(read.scope)) return true;
    for (const Scope* scope = read.scope; scope; scope = scope->parent)
      if (scope->isLoop && writeIn(*scope)) return true;
    return false;
  }

  void visit(Vertex& vertex) {
    Vertex* write = lastWriteBefore(vertex);
    const bool writes = std::ranges::count(accesses_.writes, &vertex) > 0;
    lastWrite_[&vertex] = writes ? &vertex : write;
    if (vertex.role == Role::Alias) return;
    for (Edge& input : vertex.inputs) {
      if (std::ranges::count(accesses_.handles, input.from) == 0) continue;
      if (writes && overwrites(vertex) && &input == vertex.inputs.data()) {
        input = vertex.inputs.back();  // The old value is not needed, and may not even be saved.
      } else if (isUncertain(vertex, write)) {
        vertex.defect =
            refuse(Reason::UnsupportedFeature, vertex.name,
                   "it reads the variable {}, which a loop or a branch assigns", input.from->name);
      } else if (write) {
        input = {write, 0};
      }
    }
  }

  const Accesses& accesses_;
  std::unordered_map<const Vertex*, size_t> position_;
  std::unordered_map<const Vertex*, Vertex*> lastWrite_;
};

}  // namespace

std::string variableKey(const Vertex& variable) {
  const std::string shared = variable.def.stringAttr("shared_name");
  return variable.def.stringAttr("container") + "\n" +
         (shared.empty() || shared == kAnonymous ? variable.name : shared);
}

Vertices orderVariables(const Structure& structure) {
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
  Vertices written;
  for (const auto& [key, accesses] : variables) {
    if (accesses.writes.empty()) continue;
    const Sequencer sequencer(structure.order, accesses);
    written.insert(written.end(), accesses.handles.begin(), accesses.handles.end());
  }
  return written;
}

}  // namespace cellfuse::tf
