#include <algorithm>
#include <map>
#include <set>

#include "ir/control_flow.h"
#include "ir/query.h"
#include "loops/loops.h"
#include "loops/rules.h"
#include "rewrite/builder.h"

// An open batch may be 1, so a state may start with one row and have many after its first step.
// Spreading the initial state over all rows gives it one shape throughout:
//
//   Scan(h0: [A,H], x: [T,B,F])  =>  Scan(Expand(h0): [broadcast(A,B),H], x)

namespace cellfuse {
namespace {

using Symbols = std::set<std::string>;

// The symbols that `size` is a broadcast of, or none.
Symbols partsOf(const Dim& size) {
  const Strings symbols = size.symbols();
  Dim whole = 1;
  for (const std::string& symbol : symbols) whole = broadcast(whole, Dim::symbol(symbol));
  return whole.sameAs(size) ? Symbols(symbols.begin(), symbols.end()) : Symbols();
}

/// The axes of a Scan's states that start with an open size and may have another later.
class OpenRows {
 public:
  struct Axis {
    Carried state;
    int index;
  };

  explicit OpenRows(const ScanView& scan) {
    for (const Carried& state : scan.states) {
      if (!state.argument->type().isTensor()) continue;
      for (int axis = 0; axis < state.argument->rank(); ++axis) {
        const Dim size = state.argument->shape()[axis];
        const Symbols first = partsOf(state.initial->shape()[axis]);
        if (!size.symbolName() || first.empty() || loops::isInvariant(size, scan.body)) continue;
        firstSizes_[*size.symbolName()] = first;
        axes_.push_back({state, axis});
      }
    }
  }

  const std::vector<Axis>& axes() const { return axes_; }

  bool areIn(const Dim& size) const {
    return std::ranges::any_of(size.symbols(),
                               [&](const std::string& name) { return firstSizes_.contains(name); });
  }
  bool areIn(const Dims& sizes) const {
    return std::ranges::any_of(sizes, [&](const Dim& size) { return areIn(size); });
  }
  bool areInShapeOf(const Value* value) const { return value && areIn(value->shape().dims()); }
  bool areListedIn(const Value* value) const {
    return value && value->contents() && areIn(*value->contents());
  }

  /// The one axis of `value` that has these rows.
  std::optional<int> axisIn(const Value* value) const {
    const Dims& sizes = value->shape().dims();
    const auto hasRows = [&](const Dim& size) { return areIn(size); };
    const auto found = std::ranges::find_if(sizes, hasRows);
    if (std::ranges::count_if(sizes, hasRows) != 1 || partsOf(*found).empty()) return std::nullopt;
    return static_cast<int>(found - sizes.begin());
  }

  /// What `size` is a broadcast of in the first step.
  Symbols inFirstStep(const Dim& size) const {
    Symbols all;
    for (const std::string& name : partsOf(size)) {
      const auto first = firstSizes_.find(name);
      all.merge(first == firstSizes_.end() ? Symbols{name} : Symbols(first->second));
    }
    return all;
  }

 private:
  std::map<std::string, Symbols> firstSizes_;
  std::vector<Axis> axes_;
};

Dim countBefore(const Value* value, int axis) {
  const Dims& sizes = value->shape().dims();
  return Shape(Dims(sizes.begin(), sizes.begin() + axis)).elementCount();
}

// Whether the node only passes the number of rows on, to where it becomes a size again.
bool onlyPassesSizes(const Node& node, const OpenRows& rows) {
  if (node.is(Op::Shape)) return node.result()->contents().has_value();
  const bool takesList =
      isReshape(node.op()) || node.is(Op::Cast) || node.is(Op::Gather) || node.is(Op::Slice);
  for (int i = 0; i < node.operandCount(); ++i)
    if (rows.areInShapeOf(node.operand(i)) ||
        (rows.areListedIn(node.operand(i)) && !node.is(Op::Concat) && !(takesList && i == 0)))
      return false;
  return node.result()->contents().has_value();
}

// Whether the node gives each of many equal rows what it gives to one.
bool treatsRowsAlike(const Node& node, const OpenRows& rows) {
  const auto lacksRows = [&](const Value* result) { return !rows.axisIn(result); };
  if (!node.regions().empty() || std::ranges::any_of(node.results(), lacksRows)) return false;
  if (node.is(Op::ConstantOfShape) || node.is(Op::Expand)) return true;
  const auto listsRows = [&](const Value* operand) { return rows.areListedIn(operand); };
  if (!node.is(Op::Reshape) && std::ranges::any_of(node.operands(), listsRows)) return false;
  if (isElementwise(node.op())) return isDeterministic(node);

  const Value* x = node.operand(0);
  const std::optional<int> axis = rows.axisIn(x);
  if (!axis) return false;
  const int resultAxis = *rows.axisIn(node.result());
  const Dim size = x->shape()[*axis];
  if (node.is(Op::Concat))
    return std::ranges::all_of(
        node.operands(), [&](const Value* part) { return part->shape()[*axis].sameAs(size); });
  const auto hasRows = [&](const Value* operand) { return rows.areInShapeOf(operand); };
  if (std::ranges::count_if(node.operands(), hasRows) > 1 ||
      !node.result()->shape()[resultAxis].sameAs(size))
    return false;
  if (isReshape(node.op()))
    return countBefore(x, *axis).sameAs(countBefore(node.result(), resultAxis));
  if (node.is(Op::Softmax) || node.is(Op::LayerNormalization)) return axisOf(node, -1) > *axis;
  // These would have changed the size if they had worked along the rows.
  return isProduct(node.op()) || isReduction(node.op()) || node.is(Op::Gather) ||
         node.is(Op::Slice) || node.is(Op::Split) || node.is(Op::Transpose);
}

bool stepTreatsRowsAlike(const ScanView& scan, const OpenRows& rows, const Symbols& allRows) {
  const auto showsRows = [&](const Value* value) {
    return rows.areInShapeOf(value) || rows.areListedIn(value);
  };
  const auto isSafe = [&](const Node* node) {
    return std::ranges::none_of(inputsOf(*node), showsRows) ||
           (node->resultCount() > 0 &&
            (onlyPassesSizes(*node, rows) || treatsRowsAlike(*node, rows)));
  };
  // A result of the first step must not get more rows than it had.
  const auto keepsShape = [&](const Value* result) {
    if (!showsRows(result)) return true;
    const std::optional<int> axis = rows.axisIn(result);
    return axis && rows.inFirstStep(result->shape()[*axis]) == allRows;
  };
  return std::ranges::all_of(scan.body.nodes(), isSafe) &&
         std::ranges::all_of(scan.body.results(), keepsShape);
}

// The rows of a state after the first step, whichever branch computes it.
Symbols rowsAfterFirstStep(const Value* next, int axis, const OpenRows& rows) {
  const Node* choice = next->producer(Op::If);
  if (!choice) return rows.inFirstStep(next->shape()[axis]);
  Symbols all;
  for (const auto& branch : choice->regions()) {
    Symbols own = rowsAfterFirstStep(branch->results()[next->index()], axis, rows);
    if (own.empty()) return {};
    all.merge(own);
  }
  return all;
}

struct SizeSource {
  Value* value;
  int axis;
  Symbols parts;
};

// Axes of the Scan's inputs that together broadcast to `wanted`; none if there are none.
std::vector<SizeSource> sourcesOf(const Symbols& wanted, const Node& scan) {
  std::vector<SizeSource> sources;
  Symbols found;
  for (Value* input : inputsOf(scan)) {
    for (int axis = 0; input->type().isTensor() && axis < input->rank(); ++axis) {
      const Symbols parts = partsOf(input->shape()[axis]);
      if (!std::ranges::includes(wanted, parts) || std::ranges::includes(found, parts)) continue;
      found.insert(parts.begin(), parts.end());
      sources.push_back({input, axis, parts});
    }
  }
  return found == wanted ? sources : std::vector<SizeSource>();
}

bool spreadStatesOf(Node& node, bool needsProof) {
  const ScanView scan(node);
  const OpenRows rows(scan);
  std::set<Symbols> afterwards;
  for (const auto& [state, axis] : rows.axes())
    afterwards.insert(rowsAfterFirstStep(state.next, axis, rows));
  if (afterwards.size() != 1) return false;
  const Symbols& allRows = *afterwards.begin();
  const auto startsWithinThem = [&](const OpenRows::Axis& axis) {
    return std::ranges::includes(allRows, partsOf(axis.state.initial->shape()[axis.index]));
  };
  if (!std::ranges::all_of(rows.axes(), startsWithinThem) ||
      (needsProof && !stepTreatsRowsAlike(scan, rows, allRows)))
    return false;

  Builder b(node);
  bool changed = false;
  for (const SizeSource& source : sourcesOf(allRows, node)) {
    for (const auto& [state, axis] : rows.axes()) {
      Value* initial = node.operand(state.argument->index());
      if (std::ranges::includes(partsOf(initial->shape()[axis]), source.parts)) continue;
      Value* sizes = b.shapeFrom(
          {b.sizeOf(source.value, source.axis), b.ints(Ints(initial->rank() - axis - 1, 1))});
      node.setOperand(state.argument->index(), b.add(Op::Expand, {initial, sizes}));
      changed = true;
    }
  }
  return changed;
}

bool spreadStates(Graph& graph, bool needsProof) {
  bool changed = false;
  walk(graph.body(), [&](Node& node) {
    if (node.is(Op::Scan)) changed |= spreadStatesOf(node, needsProof);
  });
  return changed;
}

}  // namespace

bool spreadStatesOfSourceScans(Graph& graph) { return spreadStates(graph, /*needsProof=*/false); }

bool loops::spreadInitialStates(Graph& graph) { return spreadStates(graph, /*needsProof=*/true); }

}  // namespace cellfuse
