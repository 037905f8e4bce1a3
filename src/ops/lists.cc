#include "ops/lists.h"

#include <numeric>

#include "ops/definition.h"
#include "ops/infer/rules.h"
#include "ops/query.h"

namespace cellfuse::ops {
namespace {

Type sequenceOf(DType dtype, Shape shape) {
  return {dtype, std::move(shape), Type::Kind::Sequence};
}

Shape declaredShape(const Value* sizes) {
  if (!sizes || sizes->rank() != 1 || !sizes->contents()) return {};
  Dims dims = *sizes->contents();
  for (Dim& dim : dims)
    if (!provenAtMost(0, dim)) dim = {};
  return dims;
}

std::optional<Types> ofNewList(const Node& node) {
  const op::ListNew list(node);
  return Types{{list.dtype(), declaredShape(list.entryShape()), Type::Kind::Sequence, true}};
}

Type pieces(const Value* x, int64_t axis, const Dim& size, bool keepsAxis) {
  const std::optional<int> index = normalizeAxis(axis, x->rank());
  if (!index) return sequenceOf(x->dtype(), {});
  Dims dims = x->shape().dims();
  dims[*index] = size;
  if (!keepsAxis) dims.erase(dims.begin() + *index);
  return sequenceOf(x->dtype(), dims);
}

std::optional<Types> ofSplitList(const Node& node) {
  const op::SplitToSequence split(node);
  const int64_t axis = statedAxisOf(node);
  const bool keepsAxis = node.is(Op::SplitToSequence) && split.keepsAxis();
  if (split.makesSlices()) return Types{pieces(split.x(), axis, 1, keepsAxis)};
  // A size that is computed may turn out to be 1.
  const bool mayDropAxis = !keepsAxis && split.sizes()->rank() < 1 && !constantInt(split.sizes());
  return Types{mayDropAxis ? sequenceOf(split.x()->dtype(), {})
                           : pieces(split.x(), axis, {}, true)};
}

Type withEntry(const Type& list, const Value* entry) {
  return shapes::join(list, sequenceOf(entry->dtype(), entry->shape()));
}

std::optional<Types> ofConstructedList(const Node& node) {
  const Type first = sequenceOf(node.operand(0)->dtype(), node.operand(0)->shape());
  return Types{std::accumulate(node.operands().begin(), node.operands().end(), first, withEntry)};
}

std::optional<Types> ofWrittenList(const Node& node) {
  return Types{withEntry(node.operand(0)->type(), node.is(Op::ListSet)
                                                      ? op::ListSet(node).entry()
                                                      : op::SequenceInsert(node).entry())};
}

Shape ofEntry(const Node& node) { return node.operand(0)->shape(); }

std::optional<Types> ofLength(const Node& /*node*/) { return Types{{DType::I64, Shape::scalar()}}; }

Shape ofJoinedList(const Node& node) {
  const Value* list = node.operand(0);
  const bool addsAxis = op::JoinList(node).addsAxis();
  const int rank = list->rank() < 0 ? -1 : list->rank() + (addsAxis ? 1 : 0);
  const std::optional<int> axis = normalizeAxis(statedAxisOf(node), rank);
  if (!axis) return {};
  Dims dims = list->shape().dims();
  if (addsAxis) dims.insert(dims.begin() + *axis, 1);
  dims[*axis] = dims[*axis] * shapes::lengthOf(list);
  return dims;
}

// In the kernels an entry that was never written, and an empty optional, is Tensor().

const Tensors& entriesOf(const Call& call) {
  require(call[0].isList(), "an operand is no list");
  call.spend(static_cast<double>(call[0].size()) * Budget::kOperationsPerElement * 10);
  return call[0].entries();
}

int64_t positionOf(const Tensor* operand) {
  number(operand);
  return operand->intAt(0);
}

Tensor readable(const Tensor& entry, const Tensors& all) {
  if (entry.dtype() != DType::Unknown) return entry;
  const auto written = std::ranges::find_if(
      all, [](const Tensor& other) { return other.dtype() != DType::Unknown; });
  requireSupport(written != all.end(), "nothing tells the shape of the list's entries");
  return Tensor::zeros(written->dtype(), written->dims());
}

Tensors newList(const Call& call) {
  const op::ListNew given(call);
  const int64_t size =
      given.size() ? call.allocate(DType::Bool, {positionOf(given.size())}).size() : 0;
  requireSupport(size < (1 << 20), "the list is too long");
  const Ints dims = given.entryShape() ? integers(given.entryShape()) : Ints{-1};
  if (!checkedElementCount(dims)) return {Tensor::ofEntries(Tensors(size))};
  return {
      Tensor::ofEntries(Tensors(size, broadcastTo(call, call.make(given.dtype(), {}, {0}), dims)))};
}

Tensors splitList(const Call& call) {
  const op::SplitToSequence given(call);
  const int64_t length = call[0].dim(call.axis());
  Ints sizes = given.sizes() ? integers(given.sizes()) : Ints{1};
  if (!given.sizes() || given.sizes()->rank() == 0) {
    const int64_t each = sizes[0];
    require(each > 0, "the parts are empty");
    sizes.assign(length / each, each);
    if (length % each != 0) sizes.push_back(length % each);
  }
  const Tensor parts = Tensor::ofInts(sizes);
  const std::vector<const Tensor*> operands{&call[0], &parts};
  Tensors entries =
      definitionOf(Op::Split).kernel({Op::Split, call.attrs(), operands, 1, call.budget});
  const Tensor axis = Tensor::ofInts({call.axis()});
  if (given.makesSlices() && (call.op() == Op::ListFromTensor || !given.keepsAxis()))
    for (Tensor& entry : entries) entry = call.run(Op::Squeeze, {&entry, &axis});
  return {Tensor::ofEntries(std::move(entries))};
}

Tensors constructList(const Call& call) {
  Tensors entries;
  for (int i = 0; i < call.operandCount(); ++i) entries.push_back(call[i]);
  return {Tensor::ofEntries(std::move(entries))};
}

Tensors setEntry(const Call& call) {
  Tensors entries = entriesOf(call);
  const int64_t index = positionOf(op::ListSet(call).index());
  if (op::ListSet(call).grows() && index >= std::ssize(entries) && index < (1 << 20))
    entries.resize(index + 1);
  entries[checkedIndex(index, std::ssize(entries))] = call[2];
  return {Tensor::ofEntries(std::move(entries))};
}

Tensors insertEntry(const Call& call) {
  Tensors entries = entriesOf(call);
  const Tensor* given = op::SequenceInsert(call).position();
  const int64_t size = std::ssize(entries);
  const int64_t at =
      !given || positionOf(given) == size ? size : checkedIndex(positionOf(given), size);
  entries.insert(entries.begin() + at, call[1]);
  return {Tensor::ofEntries(std::move(entries))};
}

Tensors eraseEntry(const Call& call) {
  Tensors entries = entriesOf(call);
  entries.erase(entries.begin() + checkedIndex(call.operand(1) ? positionOf(call.operand(1)) : -1,
                                               std::ssize(entries)));
  return {Tensor::ofEntries(std::move(entries))};
}

Tensors readEntry(const Call& call) {
  require(call[0].isList(), "an operand is no list");
  const Tensors& entries = call[0].entries();
  return {
      readable(entries[checkedIndex(positionOf(call.operand(1)), std::ssize(entries))], entries)};
}

Tensors joinList(const Call& call) {
  Tensors entries = entriesOf(call);
  requireSupport(!entries.empty(), "nothing tells the shape of an empty stack");
  const Tensor axis = Tensor::ofInts({statedAxisOf(call)});
  std::vector<const Tensor*> parts;
  for (Tensor& entry : entries) {
    entry = readable(entry, call[0].entries());
    if (op::JoinList(call).addsAxis()) entry = call.run(Op::Unsqueeze, {&entry, &axis});
    parts.push_back(&entry);
  }
  return {call.run(Op::Concat, parts, call.attrs())};
}

Tensors wrapOptional(const Call& call) { return {call.operand(0) ? call[0] : Tensor()}; }

Tensors hasElement(const Call& call) {
  const Tensor* x = call.operand(0);
  return {Tensor::scalar(DType::Bool, x && (x->isList() || x->dtype() != DType::Unknown) ? 1 : 0)};
}

}  // namespace

void defineLists(Definitions& table) {
  using enum Op;
  const auto add = [&](std::initializer_list<Op> ops, auto types, auto kernel) {
    table.add(ops, {.traits = kNeverFolded, .types = types, .kernel = kernel});
  };
  add({ListNew, SequenceEmpty}, ofNewList, newList);
  add({ListFromTensor, SplitToSequence}, ofSplitList, splitList);
  add({SequenceConstruct}, ofConstructedList, constructList);
  add({ListSet}, ofWrittenList, setEntry);
  add({SequenceInsert}, ofWrittenList, insertEntry);
  add({SequenceErase}, likeFirstOperand, eraseEntry);
  add({ListGet, SequenceAt}, shaped<ofEntry>, readEntry);
  add({ListLength, SequenceLength}, ofLength,
      [](const Call& call) { return Tensors{Tensor::fromInts(DType::I64, {}, {call[0].size()})}; });
  add({ListStack, ConcatFromSequence}, shaped<ofJoinedList>, joinList);
  add({Optional, OptionalGetElement}, nullptr, wrapOptional);
  add({OptionalHasElement}, nullptr, hasElement);
}

}  // namespace cellfuse::ops
