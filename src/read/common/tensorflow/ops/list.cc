// TensorArray and TensorList. A TensorArray's operators pass a "flow" from each to the next, only
// to put them in order; here the flow is the list, and the handle is not used.

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/views.h"
#include "read/common/tensorflow/ops/lowering.h"
#include "read/common/tensorflow/ops/steps.h"

namespace cellfuse::tf {
namespace {

// An element_shape input is the scalar -1 for an unknown rank, and holds -1 for an unknown size.
bool statesRank(const Value* elementShape) {
  return elementShape->rank() == 1 && elementShape->shape()[0].isConstant();
}

Value* operandFor(Builder& b, const Shape& shape) {
  if (!shape.hasRank()) return nullptr;
  Ints sizes;
  for (const Dim& dim : shape.dims()) sizes.push_back(dim.isConstant() ? dim.value() : -1);
  return b.ints(sizes);
}

Value* newList(Builder& b, const TfNode& node, Value* size, Value* elementShape) {
  const DType dtype = node.numericType(node.hasAttr("dtype") ? "dtype" : "element_dtype");
  elementShape =
      elementShape && statesRank(elementShape) ? b.cast(elementShape, DType::I64) : nullptr;
  return b.add(Op::ListNew, {asScalarIndex(b, size), elementShape},
               {{"dtype", static_cast<int64_t>(dtype)}});
}

Value* write(Builder& b, Value* list, Value* index, Value* x, bool grows) {
  return b.add(Op::ListSet, {list, asScalarIndex(b, index), x},
               grows ? Attributes{{"grow", 1}} : Attributes{});
}

Value* writeEach(Builder& b, Value* list, Value* indices, Value* x, bool grows) {
  std::unique_ptr<Region> body = b.newRegion();
  Value* step = body->addArgument({DType::I64, Shape::scalar()});
  Value* goOn = body->addArgument({DType::Bool, Shape::scalar()});
  Value* before = body->addArgument({list->dtype(), {}, Type::Kind::Sequence});
  Builder inside(*body, b.loc());
  Value* index = inside.add(Op::Gather, {indices, step});
  body->setResults({goOn, write(inside, before, index, inside.add(Op::Gather, {x, step}), grows)});
  return b.addWithBody(Op::Loop, {b.sizeOf(indices, 0), nullptr, list}, 1, std::move(body))
      ->result();
}

// n, if `indices` are 0, 1, ..., n - 1.
Value* countOf(Builder& b, Value* indices) {
  if (const Node* range = indices->producer(Op::Range)) {
    const bool counts =
        constantInt(op::Range(*range).start()) == 0 && constantInt(op::Range(*range).step()) == 1;
    return counts ? range->operand(1) : nullptr;
  }
  const std::optional<Ints> known = constantInts(indices);
  const bool counts = known && *known == countingFrom(0, std::ssize(*known));
  return counts ? b.intScalar(std::ssize(*known)) : nullptr;
}

bool growsOnWrite(const TfNode& node, const Value* list) {
  const ListOrigin* origin = node.surroundings().originOf(list);
  return !origin || origin->def.boolAttr("dynamic_size");
}

bool isLengthOf(const TfNode& node, const Value* count, const Value* list) {
  const Node* cast = count->producer(Op::Cast);
  const Node* length = (cast ? cast->operand(0) : count)->producer(Op::ListLength);
  if (length && length->operand(0) == list) return true;
  const ListOrigin* origin = node.surroundings().originOf(list);
  return origin && origin->def.op() == "TensorArrayV3" && !growsOnWrite(node, list) &&
         (origin->size == count || scalarContents(origin->size).sameAs(scalarContents(count)));
}

template <int listInput>
Values lowerReadEach(Builder& b, const TfNode& node) {
  Value* list = node.input(listInput);
  Value* all = b.add(Op::ListStack, {list});
  Value* count = countOf(b, node.input(1));
  if (!count) return {b.add(Op::Gather, {all, node.input(1)})};
  if (isLengthOf(node, count, list)) return {all};
  return {b.sliceBetween(all, 0, b.intScalar(0), asScalarIndex(b, count))};
}

Value* stackWithRank(Builder& b, const TfNode& node, Value* list) {
  Value* all = b.add(Op::ListStack, {list});
  if (all->rank() < 0)
    reject(Reason::UnknownRank, node.loc(), "{} needs the rank of the entries", node.op());
  return all;
}

// Entries must agree in their first size too, which TensorFlow does not demand.
template <int listInput>
Values lowerConcat(Builder& b, const TfNode& node) {
  Value* all = stackWithRank(b, node, node.input(listInput));
  if (all->rank() < 2) node.malformed("the entries are scalars");
  Value* sizes = b.shapeOf(all);
  const Term count(b, b.sizeOf(all, 0));
  const Term each(b, b.sizeOf(all, 1));
  Value* joined = reshapeTo(b, all, b.shapeFrom({count * each, b.slice(sizes, 0, 2, all->rank())}));
  return {joined, b.add(Op::Expand, {each, b.shapeFrom({count})})};
}

template <int listInput>
Values lowerLength(Builder& b, const TfNode& node) {
  return {b.cast(b.add(Op::ListLength, {node.input(listInput)}), DType::I32)};
}

template <int listInput>
Values lowerRead(Builder& b, const TfNode& node) {
  return {b.add(Op::ListGet, {node.input(listInput), asScalarIndex(b, node.input(1))})};
}

Values lowerArray(Builder& b, const TfNode& node) {
  Value* list = newList(b, node, node.input(0), operandFor(b, node.shapeAttr("element_shape")));
  return {list, list};
}

Values lowerArrayWrite(Builder& b, const TfNode& node) {
  Value* list = node.input(3);
  return {write(b, list, node.input(1), node.input(2), growsOnWrite(node, list))};
}

Values lowerArrayScatter(Builder& b, const TfNode& node) {
  Value* x = node.input(2);
  Value* list = node.input(3);
  const ListOrigin* origin = node.surroundings().originOf(list);
  if (origin && list->producer(Op::ListNew) && countOf(b, node.input(1))) {
    if (provenAtMost(scalarContents(origin->size), x->shape()[0]))
      return {b.add(Op::ListFromTensor, {x})};
    // The entries past the end of x read as zeros.
    if (origin->isFilledOnce && x->rank() > 0) {
      Value* size = asScalarIndex(b, origin->size).apply(Op::Max, b.sizeOf(x, 0));
      return {b.add(Op::ListFromTensor, {fitAxis(b, x, 0, size)})};
    }
  }
  return {writeEach(b, list, node.input(1), x, growsOnWrite(node, list))};
}

Values lowerReserve(Builder& b, const TfNode& node) {
  return {newList(b, node, node.input(1), node.input(0))};
}

Values lowerEmpty(Builder& b, const TfNode& node) {
  return {newList(b, node, b.intScalar(0), node.input(0))};
}

Values lowerFromTensor(Builder& b, const TfNode& node) {
  node.numericType("element_dtype");  // Refuses any other type.
  return {b.add(Op::ListFromTensor, {node.input(0)})};
}

Values lowerSetItem(Builder& b, const TfNode& node) {
  return {write(b, node.input(0), node.input(1), node.input(2),
                node.boolAttr("resize_if_index_out_of_bounds") || node.operation().lengthensList)};
}

Values lowerPushBack(Builder& b, const TfNode& node) {
  Value* list = node.input(0);
  return {write(b, list, b.add(Op::ListLength, {list}), node.input(1), true)};
}

Values lowerPopBack(Builder& b, const TfNode& node) {
  Value* all = b.add(Op::ListStack, {node.input(0)});
  return {b.add(Op::ListFromTensor, {b.slice(all, 0, 0, -1)}), b.pick(all, 0, -1)};
}

Values lowerResize(Builder& b, const TfNode& node) {
  Value* all = stackWithRank(b, node, node.input(0));
  return {b.add(Op::ListFromTensor, {fitAxis(b, all, 0, asScalarIndex(b, node.input(1)))})};
}

Values lowerStack(Builder& b, const TfNode& node) {
  return {b.add(Op::ListStack, {node.input(0)})};
}

Values lowerScatterInto(Builder& b, const TfNode& node) {
  return {writeEach(b, node.input(0), node.input(2), node.input(1), true)};
}

// The length is at least num_elements, which may be -1.
Values lowerListScatter(Builder& b, const TfNode& node) {
  Value* size = b.intScalar(0);
  if (node.inputCount() > 3) size = asScalarIndex(b, node.input(3)).apply(Op::Max, size);
  Value* list = newList(b, node, size, node.input(2));
  return {writeEach(b, list, node.input(1), node.input(0), true)};
}

constexpr Lowering kListLowerings[] = {
    {"EmptyTensorList", 2, lowerEmpty},
    {.ops = "TensorArrayConcatV3",
     .inputs = 2,
     .lower = lowerConcat<1>,
     .results = "value lengths",
     .list = 1},
    {.ops = "TensorArrayGatherV3", .inputs = 3, .lower = lowerReadEach<2>, .list = 2},
    {.ops = "TensorArrayReadV3", .inputs = 3, .lower = lowerRead<2>, .list = 2},
    {.ops = "TensorArrayScatterV3", .inputs = 4, .lower = lowerArrayScatter, .list = 3},
    {.ops = "TensorArraySizeV3", .inputs = 2, .lower = lowerLength<1>, .list = 1},
    {"TensorArrayV3", 1, lowerArray, "handle flow"},
    {.ops = "TensorArrayWriteV3", .inputs = 4, .lower = lowerArrayWrite, .list = 3},
    {.ops = "TensorListConcatV2",
     .inputs = 3,
     .lower = lowerConcat<0>,
     .results = "tensor lengths",
     .list = 0},
    {"TensorListFromTensor", 2, lowerFromTensor},
    {.ops = "TensorListGather", .inputs = 3, .lower = lowerReadEach<0>, .list = 0},
    {.ops = "TensorListGetItem", .inputs = 2, .lower = lowerRead<0>, .list = 0},
    {.ops = "TensorListLength", .inputs = 1, .lower = lowerLength<0>, .list = 0},
    {.ops = "TensorListPopBack",
     .inputs = 2,
     .lower = lowerPopBack,
     .results = "output_handle tensor",
     .list = 0},
    {.ops = "TensorListPushBack", .inputs = 2, .lower = lowerPushBack, .list = 0},
    {"TensorListReserve", 2, lowerReserve},
    {.ops = "TensorListResize", .inputs = 2, .lower = lowerResize, .list = 0},
    {"TensorListScatter", 3, lowerListScatter},
    {.ops = "TensorListScatterIntoExistingList", .inputs = 3, .lower = lowerScatterInto, .list = 0},
    {"TensorListScatterV2", 4, lowerListScatter},
    {.ops = "TensorListSetItem", .inputs = 3, .lower = lowerSetItem, .list = 0},
    {.ops = "TensorListStack", .inputs = 2, .lower = lowerStack, .list = 0},
};

}  // namespace

Lowerings listLowerings() { return kListLowerings; }

}  // namespace cellfuse::tf
