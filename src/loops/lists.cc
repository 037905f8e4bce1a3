#include <functional>

#include "ir/indexing.h"
#include "ir/walk.h"
#include "loops/loops.h"
#include "ops/infer/infer.h"
#include "ops/views.h"
#include "rewrite/builder.h"

// A list becomes an ONNX sequence: a marker, then its entries. The marker is empty until the first
// write, which shows what shape the zeros of the unwritten entries have.

namespace cellfuse {
namespace {

using Emit = std::function<Value*(Builder&)>;

Value* choose(Builder& b, Value* condition, const Emit& yes, const Emit& no) {
  const auto branch = [&](const Emit& emit) {
    std::unique_ptr<Region> region = b.newRegion();
    Builder inner(*region, b.loc());
    region->setResults({emit(inner)});
    return region;
  };
  std::unique_ptr<Region> then = branch(yes);
  return b.addIf(condition, std::move(then), branch(no))->result();
}

Value* marker(Builder& b, DType dtype, bool isWritten) {
  const Ints dims{isWritten ? 1 : 0};
  return b.constant(dtype == DType::String ? Tensor::ofStrings(dims, Strings(dims[0]))
                                           : Tensor::zeros(dtype, dims));
}

Value* zeros(Builder& b, Value* shape, DType dtype) {
  return b.add(Op::Expand, {b.reshape(marker(b, dtype, true), {}), shape});
}

Value* lengthOf(Builder& b, Value* list) { return b.plus(b.add(Op::SequenceLength, {list}), -1); }

Value* appendCopies(Builder& b, Value* list, Value* entry, Value* count) {
  std::unique_ptr<Region> region = b.newRegion();
  region->addArgument({DType::I64, Shape::scalar()});
  Value* condition = region->addArgument({DType::Bool, Shape::scalar()});
  Value* growing = region->addArgument({entry->dtype(), {}, Type::Kind::Sequence});
  region->setResults(
      {condition, Builder(*region, b.loc()).add(Op::SequenceInsert, {growing, entry})});
  return b.addWithBody(Op::Loop, {count, nullptr, list}, 1, std::move(region))->result();
}

Value* listOfCopies(Builder& b, Value* entry, Value* count, bool isWritten) {
  return appendCopies(b, b.add(Op::SequenceConstruct, {marker(b, entry->dtype(), isWritten)}),
                      entry, count);
}

// The marker's rank differs from the entries', which costs the sequence its element type.
Value* withRank(Builder& b, Value* x, int rank) {
  if (rank < 0) return x;
  return b.add(Op::Reshape,
               {x, b.add(Op::Gather, {b.add(Op::Shape, {x}), b.ints(countingFrom(0, rank))})});
}

Value* write(Builder& b, const Node& node) {
  Value* list = node.operand(0);
  Value* entry = op::ListSet(node).entry();
  Value* slot = b.plus(node.operand(1), 1);
  const auto filler = [&](Builder& in) { return zeros(in, in.shapeOf(entry), entry->dtype()); };
  Value* markerSize = b.add(Op::Size, {b.add(Op::SequenceAt, {list, b.intScalar(0)})});
  Value* ready = choose(
      b, b.add(Op::Equal, {markerSize, b.intScalar(0)}),
      [&](Builder& in) { return listOfCopies(in, filler(in), lengthOf(in, list), true); },
      [&](Builder&) { return list; });
  if (op::ListSet(node).grows())
    ready = appendCopies(b, ready, filler(b), b.add(Op::Sub, {slot, lengthOf(b, ready)}));
  return b.add(Op::SequenceInsert, {b.add(Op::SequenceErase, {ready, slot}), entry, slot});
}

Value* stack(Builder& b, Value* list, const Type& type) {
  Ints empty;
  for (const Dim& size : type.shape.dims())
    empty.push_back(size.isConstant() && !empty.empty() ? size.value() : 0);
  if (empty.empty()) empty.push_back(0);
  Value* stacked = choose(
      b, b.add(Op::Equal, {lengthOf(b, list), b.intScalar(0)}),
      [&](Builder& in) { return zeros(in, in.ints(empty), type.dtype); },
      [&](Builder& in) {
        return in.add(Op::ConcatFromSequence, {in.add(Op::SequenceErase, {list, in.intScalar(0)})},
                      {{"axis", 0}, {"new_axis", 1}});
      });
  return withRank(b, stacked, type.shape.rank());
}

Value* lower(Builder& b, const Node& node, const Type& type) {
  Value* first = node.operand(0);
  switch (node.op()) {
    case Op::ListNew: {
      Value* shape =
          node.operand(1) ? b.add(Op::Max, {node.operand(1), b.intScalar(0)}) : b.ints({});
      return listOfCopies(b, zeros(b, shape, type.dtype), first, false);
    }
    case Op::ListFromTensor:
      return b.add(Op::SequenceInsert, {b.add(Op::SplitToSequence, {first}, {{"keepdims", 0}}),
                                        marker(b, type.dtype, true), b.intScalar(0)});
    case Op::ListGet:
      return withRank(b, b.add(Op::SequenceAt, {first, b.plus(node.operand(1), 1)}),
                      type.shape.rank());
    case Op::ListSet:
      return write(b, node);
    case Op::ListStack:
      return stack(b, first, type);
    default:
      return lengthOf(b, first);
  }
}

}  // namespace

void lowerLists(Graph& graph) {
  std::vector<std::pair<Node*, Type>> operators;
  walk(graph.body(), [&](Node& node) {
    if (node.op() >= Op::ListNew) operators.emplace_back(&node, node.result()->type());
  });
  // What was inferred of the lists, such as their lengths, is not true of the sequences.
  walk(graph.body(), [&](Node& node) {
    Values values = node.results();
    for (const auto& region : node.regions())
      values.insert(values.end(), region->arguments().begin(), region->arguments().end());
    for (Value* value : values)
      if (!operators.empty() && value->type().kind == Type::Kind::Sequence) value->setContents({});
  });
  for (const auto& [node, type] : operators) {
    Builder b(*node);
    node->result()->replaceAllUsesWith(lower(b, *node, type));
    node->erase();
  }
  inferGraph(graph);
}

}  // namespace cellfuse
