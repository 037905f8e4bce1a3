#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/indexing.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "ops/infer/infer.h"
#include "ops/views.h"
#include "rewrite/loop_rebuilder.h"

// A list becomes the stack of its entries. The values that one list passes through, by writes,
// loops and branches, are a family, which is lowered as a whole or not at all.

namespace cellfuse {
namespace {

bool isList(const Value* value) { return value && value->type().kind == Type::Kind::Sequence; }

bool isBlank(const Node& node) { return node.is(Op::ListNew) || node.is(Op::SequenceEmpty); }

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
  /// 1 for a list that changes its length. A spare entry leads, as LiteRT mishandles empty tensors.
  int spare = 0;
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
        of(node.result()).isLowerable &= op::SplitToSequence(node).makesSlices() && axisOf(node);
        [[fallthrough]];
      case Op::ListFromTensor:
        return write(node.result());
      case Op::ListSet:
        if (op::ListSet(node).grows()) of(node.result()).spare = 1;
        return write(op::ListSet(node).entry());
      case Op::SequenceErase:
        of(node.result()).spare = 1;
        return;
      case Op::SequenceInsert:
        of(node.result()).spare = 1;
        return write(node.operand(1));
      case Op::SequenceConstruct:
        for (const Value* entry : node.operands()) write(entry);
        return;
      case Op::ConcatFromSequence:
      case Op::ListStack: {
        Family& family = of(node.operand(0));
        family.isStacked |= op::JoinList(node).addsAxis();
        family.isLowerable &=
            node.is(Op::ListStack) || normalizeAxis(statedAxisOf(node), node.result()->rank());
        return;
      }
        // clang-format off
      case Op::Identity: case Op::If: case Op::ListGet: case Op::ListLength: case Op::Loop:
      case Op::Scan: case Op::SequenceAt: case Op::SequenceEmpty:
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

Value* atLeastZero(Builder& b, Value* number) { return b.add(Op::Max, {number, b.intScalar(0)}); }

Value* blank(Builder& b, const Node& node, Family& family) {
  Value* length = node.is(Op::ListNew) ? node.operand(0) : b.intScalar(0);
  Values sizes{b.plus(atLeastZero(b, length), family.spare)};
  for (const Dim& size : family.entry.dims()) {
    const auto witness = size.isConstant() ? std::nullopt : witnessOf(size, node);
    family.needsWidening |= !size.isConstant() && !witness;
    sizes.push_back(witness ? b.sizeOf(witness->first, witness->second)
                            : b.intScalar(size.isConstant() ? size.value() : 1));
  }
  return b.fill(b.shapeFrom(sizes), node.result()->dtype(), 0);
}

Value* zeroEntries(Builder& b, Value* like, Value* count) {
  return b.fill(b.shapeFrom({count, b.slice(b.shapeOf(like), 0, 1, like->rank())}), like->dtype(),
                0);
}

Value* listOf(Builder& b, Value* stack, const Family& family) {
  return family.spare == 0 ? stack : b.concat({zeroEntries(b, stack, b.intScalar(1)), stack}, 0);
}

Value* readyFor(Builder& b, Value* list, Value* entry, const Family& family) {
  if (!family.needsWidening) return list;
  return b.add(Op::Expand, {list, b.shapeFrom({b.sizeOf(list, 0), b.shapeOf(entry)})});
}

// The row of the entry that an operand names. Those of ONNX's operators may count from the end.
Value* rowOf(Builder& b, const Node& node, int operand, const Family& family) {
  Value* position = b.reshape(b.cast(node.operand(operand), DType::I64), {});
  Value* fromFront = b.plus(position, family.spare);
  if (!isOnnx(node.op())) return fromFront;
  Value* fromEnd = b.add(Op::Add, {position, b.sizeOf(node.operand(0), 0)});
  return b.add(Op::Where, {b.add(Op::Less, {position, b.intScalar(0)}), fromEnd, fromFront});
}

Value* set(Builder& b, const Node& node, const Family& family) {
  Value* entry = op::ListSet(node).entry();
  Value* list = readyFor(b, node.operand(0), entry, family);
  Value* row = rowOf(b, node, 1, family);
  if (op::ListSet(node).grows()) {
    Value* missing = atLeastZero(b, b.add(Op::Sub, {b.plus(row, 1), b.sizeOf(list, 0)}));
    list = b.concat({list, zeroEntries(b, list, missing)}, 0);
  }
  return b.add(Op::ScatterND, {list, b.reshape(row, {1, 1}), b.unsqueeze(entry, {0})});
}

// The rows before `start`, then `inserted` if there is one, then the rows from `end` on.
Value* spliced(Builder& b, Value* list, Value* start, Value* end, Value* inserted) {
  Values parts{b.sliceBetween(list, 0, b.intScalar(0), start)};
  if (inserted) parts.push_back(inserted);
  parts.push_back(b.sliceBetween(list, 0, end, b.sizeOf(list, 0)));
  return b.concat(parts, 0);
}

Value* insert(Builder& b, const Node& node, const Family& family) {
  Value* list = readyFor(b, node.operand(0), node.operand(1), family);
  Value* entry = b.unsqueeze(node.operand(1), {0});
  if (!op::SequenceInsert(node).position()) return b.concat({list, entry}, 0);
  Value* row = rowOf(b, node, 2, family);
  return spliced(b, list, row, row, entry);
}

Value* lowered(Builder& b, const Node& node, Family& family) {
  Value* first = node.operand(0);

  switch (node.op()) {
    case Op::ListNew:
    case Op::SequenceEmpty:
      return blank(b, node, family);
    case Op::ListFromTensor:
      return listOf(b, first, family);
    case Op::ListStack:
      return b.slice(first, 0, family.spare, kFarIndex);
    case Op::ListGet:
    case Op::SequenceAt:
      return b.add(Op::Gather, {first, rowOf(b, node, 1, family)});
    case Op::ListLength:
    case Op::SequenceLength:
      return b.plus(b.sizeOf(first, 0), -family.spare);
    case Op::ListSet:
      return set(b, node, family);
    case Op::SequenceInsert:
      return insert(b, node, family);
    case Op::SequenceErase: {
      if (!node.operand(1)) return b.slice(first, 0, 0, -1);
      Value* row = rowOf(b, node, 1, family);
      return spliced(b, first, row, b.plus(row, 1), nullptr);
    }
    case Op::SequenceConstruct: {
      Values entries;
      for (Value* entry : node.operands()) entries.push_back(b.unsqueeze(entry, {0}));
      return listOf(b, b.concat(entries, 0), family);
    }
    case Op::SplitToSequence: {
      const int axis = axisOf(node).value_or(0);
      Value* stack = b.moveAxis(first, axis, 0);
      if (op::SplitToSequence(node).keepsAxis()) stack = b.unsqueeze(stack, {axis + 1});
      return listOf(b, stack, family);
    }
    case Op::ConcatFromSequence: {
      const int axis = normalizeAxis(statedAxisOf(node), node.result()->rank()).value_or(0);
      Value* stack = b.moveAxis(b.slice(first, 0, family.spare, kFarIndex), 0, axis);
      return op::JoinList(node).addsAxis() ? stack : b.mergeAxes(stack, axis);
    }
    default:
      CF_ASSERT(node.is(Op::Identity));
      return first;
  }
}

// Equal blank lists were merged into one, but what is written to them need not be alike.
void separateBlankLists(const Graph& graph) {
  walk(graph.body(), [](Node& node) {
    if (!isBlank(node)) return;
    std::vector<Use> writers = node.result()->uses();
    std::erase_if(writers, [](const Use& use) {
      return use.user->resultCount() > 0 && std::ranges::none_of(use.user->results(), isList);
    });
    for (size_t i = 1; i < writers.size(); ++i)
      writers[i].user->setOperand(writers[i].operand,
                                  Builder(node).add(node.op(), node.operands(), node.attrs()));
  });
}

}  // namespace

void lowerListsToTensors(Graph& graph) {
  separateBlankLists(graph);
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
  std::ranges::stable_partition(operators, [](const auto& entry) { return isBlank(*entry.first); });
  for (const auto& [node, family] : operators) {
    if (!family->isLowerable) continue;
    Builder b(*node);
    node->result()->replaceAllUsesWith(lowered(b, *node, *family));
    node->erase();
  }
  inferGraph(graph);
}

}  // namespace cellfuse
