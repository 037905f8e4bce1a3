#pragma once

#include <deque>

#include "read/tensorflow/flow/flow_graph.h"

// Finds the loops and conditionals that Enter, Merge, Switch, NextIteration and Exit spell.

namespace cellfuse::tf {

/// The top level, the inside of a loop, or one branch of a conditional.
struct Scope {
  const Scope* parent = nullptr;
  int depth = 0;
  bool isLoop = false;

  // Of a branch. Selected by truth, branch 0 is for false and branch 1 for true.
  Edge selector;
  int branch = 0;
  int caseCount = 0;

  /// Whether `other` is this scope or lies in it.
  bool contains(const Scope* other) const;
};

struct Structure {
  std::deque<Scope> scopes;
  /// All that runs when the outputs are computed. Only a Carried precedes one of its inputs.
  Vertices order;

  const Scope* top() const { return &scopes.front(); }
};

/// Gives a scope and a role to every vertex that `outputs` need, and bypasses those that only pass
/// a value on, loop variables that never change included.
std::unique_ptr<Structure> findStructure(FlowGraph& graph, const Vertices& outputs);

/// The edge before the vertices that findStructure() has bypassed.
Edge beforeAliases(Edge edge);

/// Whether findStructure() added the vertex to run before everything in the loop that is its scope.
bool isLoopEntry(const Vertex& vertex);

/// Sets the siblings of the Exits and Choices among `live`. Choices are siblings if their branches
/// share work.
void groupResults(const Vertices& live);

/// What lies behind some values in the scopes nested in `outer`.
struct Interior {
  Vertices vertices;
  /// The vertices that they read from `outer` and above.
  Vertices captures;
};
Interior interiorBehind(const Edges& values, const Scope& outer);

/// The operators that findStructure() removes.
Strings structureOps();

}  // namespace cellfuse::tf
