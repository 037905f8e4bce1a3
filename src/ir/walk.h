#pragma once

#include <functional>
#include <unordered_set>

#include "ir/graph.h"

// Questions about the structure of a graph, whatever its operators are.

namespace cellfuse {

/// Calls `visit` for every node but the Yields, in order, a node after the nodes of its regions.
/// `visit` may erase and insert nodes; new ones are not visited.
void walk(const Region& region, const std::function<void(Node&)>& visit);

/// The values that `region` uses from outside, each once, in order of first use; no constants.
Values capturesOf(const Region& region);
/// Everything that a node reads: its present operands, then what its regions capture.
Values inputsOf(const Node& node);

/// Whether `value` is defined in `region` or in one nested in it.
bool isDefinedIn(const Value* value, const Region& region);
/// `node`, or the node that it is nested in, that lies directly in `region`; null if there is none.
Node* ancestorIn(const Node& node, const Region& region);
/// Whether `user` may have `value` as an operand.
bool dominates(const Value* value, const Node& user);

/// Which values of a region are computed from some others.
class Dependence {
 public:
  Dependence(const Region& region, const Values& sources);
  bool operator()(const Value* value) const { return influenced_.contains(value); }

 private:
  std::unordered_set<const Value*> influenced_;
};

/// The nodes of `region` that `values` are computed from, in order. The search stops at values that
/// `isGiven` accepts.
std::vector<Node*> nodesBehind(const Values& values, const Region& region,
                               const std::function<bool(const Value*)>& isGiven = {});

/// The innermost Loop or Scan that `node` lies in, if any.
Node* enclosingLoop(const Node& node);

/// The name of the node that computes `value`, else the value's own.
Location locationOf(const Value* value);

}  // namespace cellfuse
