#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/query.h"
#include "rewrite/loop_rebuilder.h"
#include "shapes/infer.h"
#include "write/tflite/lower/lower.h"
#include "write/tflite/lower/term.h"

// A list becomes the stack of its entries. The values that one list passes through, by writes,
// loops and branches, are a family, which is lowered as a whole or not at all.

namespace cellfuse::tflite_writer {
namespace {

bool isList(const Value* value) { return value && value->type().kind == Type::Kind::Sequence; }

struct Family {
  std::vector<Shape> written;
  Shape declared;
  bool isLowerable = true;
  /// The source stacks the entries too, so it only runs if they share a shape.
  bool isStacked = false;
  /// The entries' shape. A size is unknown if only the first write will tell it.
  Shape entry;
  /// A blank list was made with 1 for such a size.
  bool needsWidening = false;
};

class Families {
 public:
  explicit Families(const Graph& graph) {
    walk(graph.body(), [&](const Node& node) { connect(node); });
    walk(graph.body(), [&](const Node& node) { survey(node); });
    for (const Values& ports : {graph.body().arguments(), graph.body().results()})
      for (const Value* port : ports)
        if (isList(port)) of(port).isLowerable = false;
    for (auto& [id, family] : families_) settle(family);
  }

  Family& of(const Value* list) { return families_[rootOf(list->id())]; }
  bool empty() const { return families_.empty(); }

 private:
  uint32_t rootOf(uint32_t id) {
    uint32_t root = id;
    while (parents_.contains(root)) root = parents_[root];
    while (id != root) id = std::exchange(parents_[id], root);
    return root;
  }

  void join(const Value* list, const Values& others) {
    if (!isList(list)) return;
    for (const Value* other : others)
      if (const uint32_t root = rootOf(other->id()); root != rootOf(list->id()))
        parents_[root] = rootOf(list->id());
  }

  void connect(const Node& node) {
    if (node.is(Op::Loop) || node.is(Op::Scan)) {
      for (const Carried& state : statesOf(node))
        join(state.argument, {state.initial, state.next, state.last});
    } else if (node.is(Op::If)) {
      for (const Value* result : node.results())
        for (const auto& branch : node.regions())
          join(result, {branch->results()[result->index()]});
    } else if (isList(node.operand(0)) && node.resultCount() == 1) {
      join(node.result(), {node.operand(0)});
    }
  }

  void survey(const Node& node) {
    const auto write = [&](const Value* entry) {
      of(node.result()).written.push_back(entry->shape());
    };
    switch (node.op()) {
      case Op::ListNew:
        of(node.result()).declared = node.result()->shape();
        return;
      case Op::SplitToSequence:
        of(node.result()).isLowerable &= splitsIntoSlices(node) && axisOf(node);
        [[fallthrough]];
      case Op::ListFromTensor:
        return write(node.result());
      case Op::ListSet:
        return write(node.operand(2));
      case Op::SequenceInsert:
        return write(node.operand(1));
      case Op::SequenceConstruct:
        for (const Value* entry : node.operands()) write(entry);
        return;
      case Op::ConcatFromSequence:
      case Op::ListStack: {
        Family& family = of(node.operand(0));
        family.isStacked |= node.is(Op::ListStack) || node.attrs().getInt("new_axis") != 0;
        family.isLowerable &= node.is(Op::ListStack) ||
                              normalizeAxis(node.attrs().getInt("axis"), node.result()->rank());
        return;
      }
        // clang-format off
      case Op::Identity: case Op::If: case Op::ListGet: case Op::ListLength: case Op::Loop:
      case Op::Scan: case Op::SequenceAt: case Op::SequenceEmpty: case Op::SequenceErase:
      case Op::SequenceLength: return;
      // clang-format on
      default:
        for (const Values& values : {node.operands(), node.results()})
          for (const Value* value : values)
            if (isList(value)) of(value).isLowerable = false;
    }
  }

  static void settle(Family& family) {
    if (family.written.empty()) family.written.push_back(family.declared);
    const Shape& first = family.written.front();
    family.isLowerable &= first.hasRank();
    Dims sizes = first.dims();
    for (const Shape& shape : family.written) {
      family.isLowerable &=
          shape.rank() == first.rank() && (family.isStacked || shape.sameAs(first));
      for (int axis = 0; axis < first.rank(); ++axis)
        if (!shape[axis].sameAs(sizes[axis])) sizes[axis] = {};
    }
    family.entry = sizes;
  }

  std::unordered_map<uint32_t, uint32_t> parents_;
  std::map<uint32_t, Family> families_;
};

// A tensor that exists before `node` and has an axis of this size.
std::optional<std::pair<Value*, int>> witnessOf(const Dim& size, const Node& node) {
  const auto among = [&](const Values& values) -> std::optional<std::pair<Value*, int>> {
    for (Value* value : values)
      for (int axis = 0; value->type().isTensor() && axis < value->rank(); ++axis)
        if (value->shape()[axis].sameAs(size)) return std::pair(value, axis);
    return std::nullopt;
  };
  for (const Node* at = &node; at; at = at->parent()->owner()) {
    if (const auto found = among(at->parent()->arguments())) return found;
    for (const Node* earlier = at->parent()->front(); earlier != at; earlier = earlier->next())
      if (const auto found = among(earlier->results())) return found;
  }
  return std::nullopt;
}

// A size that a loop computes may differ from one step to the next.
bool variesByStep(const Value* entry, const Node& write) {
  for (const Node* loop = enclosingLoop(write); loop; loop = enclosingLoop(*loop))
    for (const Node* at = &write; at != loop; at = at->parent()->owner())
      for (const Dim& size : entry->shape().dims())
        if (mentionsValuesOf(size, *at->parent())) return true;
  return false;
}

Value* blank(Builder& b, const Node& node, Family& family) {
  Values sizes{node.is(Op::ListNew) ? atLeast({b, node.operand(0)}, 0) : b.intScalar(0)};
  for (const Dim& size : family.entry.dims()) {
    const auto witness = size.isConstant() ? std::nullopt : witnessOf(size, node);
    family.needsWidening |= !size.isConstant() && !witness;
    sizes.push_back(witness ? b.sizeOf(witness->first, witness->second)
                            : b.intScalar(size.isConstant() ? size.value() : 1));
  }
  return b.fill(b.shapeFrom(sizes), node.result()->dtype(), 0);
}

Value* set(Builder& b, const Node& node, const Family& family) {
  Value* list = node.operand(0);
  const Term index(b, node.operand(1));
  Value* entry = node.operand(2);
  if (node.attrs().getInt("grow") != 0) {
    const Term missing = atLeast(index + 1 - sizeOf(b, list, 0), 0);
    Value* rest = b.slice(b.shapeOf(list), 0, 1, list->rank());
    list = b.concat({list, b.fill(b.shapeFrom({missing, rest}), list->dtype(), 0)}, 0);
  }
  if (family.needsWidening)
    list = b.add(Op::Expand, {list, b.shapeFrom({b.sizeOf(list, 0), b.shapeOf(entry)})});
  return b.add(Op::ScatterND, {list, b.reshape(index, {1, 1}), b.unsqueeze(entry, {0})});
}

Term positionIn(Builder& b, Value* list, Value* given) {
  const Term position(b, b.reshape(b.cast(given, DType::I64), {}));
  return where(position < 0, position + sizeOf(b, list, 0), position);
}

// The entries before `start`, then `inserted` if there is one, then those from `end` on.
Value* spliced(Builder& b, Value* list, Value* start, Value* end, Value* inserted) {
  Values parts{b.sliceBetween(list, 0, b.intScalar(0), start)};
  if (inserted) parts.push_back(inserted);
  parts.push_back(b.sliceBetween(list, 0, end, b.sizeOf(list, 0)));
  return b.concat(parts, 0);
}

Value* insert(Builder& b, const Node& node, const Family& family) {
  Value* list = node.operand(0);
  if (family.needsWidening)
    list = reshapeTo(b, list, {b.sizeOf(list, 0), b.shapeOf(node.operand(1))});
  Value* entry = b.unsqueeze(node.operand(1), {0});
  if (!node.operand(2)) return b.concat({list, entry}, 0);
  const Term position = positionIn(b, list, node.operand(2));
  return spliced(b, list, position, position, entry);
}

Value* lowered(Builder& b, const Node& node, Family& family) {
  Value* first = node.operand(0);
  const Attributes& attrs = node.attrs();
  switch (node.op()) {
    case Op::ListNew:
    case Op::SequenceEmpty:
      return blank(b, node, family);
    case Op::Identity:
    case Op::ListFromTensor:
    case Op::ListStack:
      return first;
    case Op::ListGet:
    case Op::SequenceAt:
      return b.add(Op::Gather, {first, b.reshape(node.operand(1), {})});
    case Op::ListLength:
    case Op::SequenceLength:
      return b.sizeOf(first, 0);
    case Op::ListSet:
      return set(b, node, family);
    case Op::SequenceInsert:
      return insert(b, node, family);
    case Op::SequenceErase: {
      if (!node.operand(1)) return b.slice(first, 0, 0, -1);
      const Term position = positionIn(b, first, node.operand(1));
      return spliced(b, first, position, position + 1, nullptr);
    }
    case Op::SequenceConstruct: {
      Values entries;
      for (Value* entry : node.operands()) entries.push_back(b.unsqueeze(entry, {0}));
      return b.concat(entries, 0);
    }
    case Op::SplitToSequence: {
      const int axis = axisOf(node).value_or(0);
      Value* stack = b.moveAxis(first, axis, 0);
      return attrs.getInt("keepdims", 1) != 0 ? b.unsqueeze(stack, {axis + 1}) : stack;
    }
    case Op::ConcatFromSequence: {
      const int axis = normalizeAxis(attrs.getInt("axis"), node.result()->rank()).value_or(0);
      Value* stack = b.moveAxis(first, 0, axis);
      return attrs.getInt("new_axis") != 0 ? stack : b.mergeAxes(stack, axis);
    }
    default:
      return nullptr;
  }
}

}  // namespace

void lowerListsToTensors(Graph& graph) {
  inferGraph(graph);
  Families families(graph);
  if (families.empty()) return;

  std::vector<std::pair<Node*, Family*>> operators;
  Values handedOn;
  walk(graph.body(), [&](Node& node) {
    for (const auto& region : node.regions())
      std::ranges::copy_if(region->arguments(), std::back_inserter(handedOn), isList);
    if (!node.regions().empty()) {
      std::ranges::copy_if(node.results(), std::back_inserter(handedOn), isList);
      return;
    }
    const Value* list = isList(node.operand(0))  ? node.operand(0)
                        : node.resultCount() > 0 ? node.result()
                                                 : nullptr;
    if (!isList(list)) return;
    Family& family = families.of(list);
    family.isLowerable &= isNumeric(list->dtype());
    if (!family.isStacked && (node.is(Op::ListSet) || node.is(Op::SequenceInsert)))
      family.isLowerable &= !variesByStep(node.operand(node.is(Op::ListSet) ? 2 : 1), node);
    operators.emplace_back(&node, &family);
  });

  // Only the rank is claimed until the loops are inferred again.
  for (Value* list : handedOn) {
    const Family& family = families.of(list);
    if (!family.isLowerable) continue;
    list->setType({list->dtype(), Shape::ofRank(family.entry.rank() + 1)});
    list->setContents({});
  }
  // The blank lists come first, because they decide whether writes must widen them.
  std::ranges::stable_partition(operators, [](const auto& entry) {
    return entry.first->is(Op::ListNew) || entry.first->is(Op::SequenceEmpty);
  });
  for (const auto& [node, family] : operators) {
    if (!family->isLowerable) continue;
    Builder b(*node);
    node->result()->replaceAllUsesWith(lowered(b, *node, *family));
    node->erase();
  }
  inferGraph(graph);
}

}  // namespace cellfuse::tflite_writer
