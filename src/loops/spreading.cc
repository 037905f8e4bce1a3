#include <algorithm>
#include <map>
#include <set>

#include "ir/control_flow.h"
#include "ir/size_names.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "loops/rules.h"
#include "ops/axes.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "rewrite/builder.h"

// An open batch may be 1, so a state may start with one row and have many after its first step.
// Spreading the initial state over all rows gives it one shape throughout:
//
//   Scan(h0: [A,H], x: [T,B,F])  =>  Scan(Expand(h0): [broadcast(A,B),H], x)

namespace cellfuse {
namespace {

using Symbols = std::set<std::string>;

/// The axes of a Scan's states that may start with the size 1 and have another later.
class OpenRows {
 public:
  struct Axis {
    Carried state;
    int index;
    Symbols first;   ///< What its size is a broadcast of before the first step,
    Symbols spread;  ///< and after it.
  };

  explicit OpenRows(const ScanView& scan) {
    for (const Carried& state : scan.states) {
      if (!state.argument->type().isTensor()) continue;
      for (int axis = 0; axis < state.argument->rank(); ++axis) {
        const Dim size = state.argument->shape()[axis];
        const Symbols first = broadcastSymbolsOf(state.initial->shape()[axis]);
        const bool mayBeOne = !first.empty() || state.initial->shape()[axis].is(1);
        if (size.symbolName() && mayBeOne && !loops::isInvariant(size, scan.body))
          axes_[*size.symbolName()] = {state, axis, first, first};
      }
    }
    for (auto& [symbol, axis] : axes_) {
      const Symbols next = afterFirstStep(axis.state.next, axis.index);
      if (std::ranges::includes(next, axis.first)) axis.spread = next;
    }
  }

  /// In the order of the states.
  std::vector<Axis> axes() const {
    std::vector<Axis> all;
    for (const auto& [symbol, axis] : axes_) all.push_back(axis);
    std::ranges::stable_sort(all, {},
                             [](const Axis& axis) { return axis.state.argument->index(); });
    return all;
  }

  bool areIn(const Dim& size) const {
    return std::ranges::any_of(size.symbols(),
                               [&](const std::string& name) { return axes_.contains(name); });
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
    if (std::ranges::count_if(sizes, hasRows) != 1 || broadcastSymbolsOf(*found).empty())
      return std::nullopt;
    return static_cast<int>(found - sizes.begin());
  }

  /// Whether `size` is the same in the first step once the states are spread.
  bool leaveAlone(const Dim& size) const {
    return resolved(size, &Axis::first) == resolved(size, &Axis::spread);
  }

 private:
  Symbols resolved(const Dim& size, Symbols Axis::* rows) const {
    Symbols all;
    for (const std::string& name : broadcastSymbolsOf(size)) {
      const auto axis = axes_.find(name);
      all.merge(axis == axes_.end() ? Symbols{name} : Symbols(axis->second.*rows));
    }
    return all;
  }

  // Whichever branch computes it.
  Symbols afterFirstStep(const Value* next, int axis) const {
    const Node* choice = next->producer(Op::If);
    if (!choice) return resolved(next->shape()[axis], &Axis::first);
    Symbols all;
    for (const auto& branch : choice->regions()) {
      Symbols own = afterFirstStep(branch->results()[next->index()], axis);
      if (own.empty()) return {};
      all.merge(own);
    }
    return all;
  }

  std::map<std::string, Axis> axes_;  // By the symbol of their size in the body.
};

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

  const int resultAxis = *rows.axisIn(node.result());
  for (int i = 0; i < node.operandCount(); ++i) {
    const Value* operand = node.operand(i);
    const std::optional<int> axis = axisBefore(node.result(), i, resultAxis);
    if (rows.areInShapeOf(operand) && (!axis || axis != rows.axisIn(operand))) return false;
    // Only a product broadcasts.
    if (axis && !operand->shape()[*axis].sameAs(node.result()->shape()[resultAxis]) &&
        (rows.areInShapeOf(operand) || !isProduct(node.op())))
      return false;
  }
  return treatsPositionsAlike(node.result(), resultAxis);
}

bool stepTreatsRowsAlike(const ScanView& scan, const OpenRows& rows) {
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
    return axis && rows.leaveAlone(result->shape()[*axis]);
  };
  return std::ranges::all_of(scan.body.nodes(), isSafe) &&
         std::ranges::all_of(scan.body.results(), keepsShape);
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
      const Symbols parts = broadcastSymbolsOf(input->shape()[axis]);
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
  std::vector<std::pair<OpenRows::Axis, std::vector<SizeSource>>> plan;
  for (const OpenRows::Axis& axis : rows.axes())
    if (axis.spread != axis.first) plan.emplace_back(axis, sourcesOf(axis.spread, node));
  if (plan.empty() || (needsProof && !stepTreatsRowsAlike(scan, rows))) return false;

  Builder b(node);
  bool changed = false;
  for (const auto& [axis, sources] : plan) {
    const int operand = axis.state.argument->index();
    for (const SizeSource& source : sources) {
      Value* initial = node.operand(operand);
      if (std::ranges::includes(broadcastSymbolsOf(initial->shape()[axis.index]), source.parts))
        continue;
      Value* sizes = b.shapeFrom(
          {b.sizeOf(source.value, source.axis), b.ints(Ints(initial->rank() - axis.index - 1, 1))});
      node.setOperand(operand, b.add(Op::Expand, {initial, sizes}));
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
