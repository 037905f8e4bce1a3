#pragma once

#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

// Questions that many passes ask of the IR. All accept a null value, and answer "no" for it.

namespace cellfuse {

/// The elements of an integer or bool tensor, if they are constant or inferred to be.
std::optional<Ints> constantInts(const Value* value);
/// The same, for a tensor of one element.
std::optional<int64_t> constantInt(const Value* value);
/// The symbolic value of an integer tensor of one element; unknown otherwise.
Dim scalarContents(const Value* value);
/// The element of a numeric constant that has exactly one, whatever its rank.
std::optional<double> constantScalar(const Value* value);
/// The number that every element is known to have, whatever the shape: a uniform constant, a
/// ConstantOfShape, or an expansion or rearrangement of one.
std::optional<double> splatOf(const Value* value);
inline bool isZeros(const Value* value) { return splatOf(value) == 0.0; }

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

/// Whether running the node twice gives the same results: it is neither random nor foreign, nor is
/// anything nested in it. Only such nodes may be merged, folded or moved across a loop's boundary.
bool isDeterministic(const Node& node);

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

/// `value` before any operators that only add, drop or regroup axes.
Value* beforeReshapes(Value* value);
/// The axes that a constant operand lists, counted from the front of `rank` axes.
std::optional<Ints> constantAxes(const Value* axes, int rank);
/// The attribute "axis", counted from the front of the first operand's axes.
std::optional<int> axisOf(const Node& node, int64_t otherwise = 0);
/// A Transpose's permutation; empty if it is malformed or the rank is unknown.
Ints permutationOf(const Node& transpose);

/// Whether a SplitToSequence makes one entry of each position. ONNX Runtime then heeds keepdims
/// even if the size 1 is given, and PyTorch's unbind relies on that.
bool splitsIntoSlices(const Node& split);
/// Whether every element is 0 or 1, because it is a bool or was cast from one.
bool isZeroOrOne(const Value* value);
/// Both are tensors, and their shapes are proven equal.
bool haveSameShape(const Value* a, const Value* b);
/// The innermost Loop or Scan that `node` lies in, if any.
Node* enclosingLoop(const Node& node);

/// The name of the node that computes `value`, else the value's own.
Location locationOf(const Value* value);

}  // namespace cellfuse
