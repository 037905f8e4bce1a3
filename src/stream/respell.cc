#include "stream/planner.h"

#include <cmath>

#include "ops/query.h"
#include "ops/views.h"
#include "rewrite/driver.h"

namespace cellfuse::stream {
namespace {

/// x without its last `count` positions on `axis`.
struct Shortened {
  Value* x;
  int axis;
  int64_t count;
};

std::optional<Shortened> shortenedOf(const Value* value) {
  const Node* slice = value->producer(Op::Slice);
  const std::optional<int> lone = slice ? op::Slice(*slice).loneAxis() : std::nullopt;
  if (!lone || splatOf(op::Slice(*slice).starts()) != 0.0) return std::nullopt;
  const int axis = *lone;
  const Dim end = scalarContents(op::Slice(*slice).ends());
  const Dim count = provenAtMost(end, -1) ? 0 - end : slice->operand(0)->shape()[axis] - end;
  if (!count.isConstant() || count.value() < 1) return std::nullopt;
  return Shortened{slice->operand(0), axis, count.value()};
}

// How many positions a Pad with a constant, or a Concat, puts in front of `axis` and none behind.
Dim addedInFront(const Node& node, int axis) {
  if (node.is(Op::Concat)) {
    Dim added = 0;
    for (int i = 0; i + 1 < node.operandCount(); ++i)
      added = added + node.operand(i)->shape()[axis];
    return axisOf(node) == axis ? added : Dim();
  }
  const std::optional<op::Padding> padding = op::Pad(node).paddingOf(axis);
  if (!padding || padding->after != 0) return {};
  return op::Pad(node).mode() == op::PadMode::Constant ? Dim(padding->before) : Dim();
}

// pad(x[:-n])  =>  pad(x)[:-n]
Result<Patch> padBeforeCutting(Node& root) {
  Values operands = root.operands();
  Value*& sequence = root.is(Op::Pad) ? operands.front() : operands.back();
  const std::optional<Shortened> cut = shortenedOf(sequence);
  if (!cut || !provenAtMost(cut->count, addedInFront(root, cut->axis))) return noMatch();
  sequence = cut->x;
  Patch patch(root);
  Value* padded = patch.add(root.op(), operands, root.attrs());
  patch.replace(root.result(), patch.slice(padded, cut->axis, 0, -cut->count));
  return patch;
}

// Shape(x[:1]) has a 1 on that axis, because a stream has a step.
Result<Patch> measureFirstStep(Node& root) {
  const Node* slice = root.operand(0)->producer(Op::Slice);
  const std::optional<int> cut = slice ? op::Slice(*slice).loneAxis() : std::nullopt;
  if (!cut || splatOf(op::Slice(*slice).starts()) != 0.0 ||
      splatOf(op::Slice(*slice).ends()) != 1.0 ||
      !root.result()->shape()[0].is(slice->result()->rank()) ||
      slice->operand(0)->shape()[*cut].lowerBound(1) < 1)
    return noMatch();
  Patch patch(root);
  Values sizes;
  for (int axis = 0; axis < slice->result()->rank(); ++axis)
    sizes.push_back(axis == *cut ? patch.intScalar(1) : patch.sizeOf(slice->operand(0), axis));
  patch.replace(root.result(), patch.shapeFrom(sizes));
  return patch;
}

// Range(a, a + n * d, d)  =>  Range(0, n, 1) * d + a
Result<Patch> countFromZero(Node& root) {
  const auto wholeNumberOf = [](const Value* value) -> std::optional<int64_t> {
    const double number = splatOf(value).value_or(NAN);
    if (!(std::abs(number) < 0x1p24) || number != std::floor(number)) return std::nullopt;
    return static_cast<int64_t>(number);
  };
  const std::optional<int64_t> start = wholeNumberOf(root.operand(0));
  const std::optional<int64_t> delta = wholeNumberOf(op::Range(root).step());
  const DType dtype = root.result()->dtype();
  const Node* cast = isFloat(dtype) ? root.operand(1)->producer(Op::Cast) : nullptr;
  Value* limit = cast ? cast->operand(0) : root.operand(1);
  if (!start || !delta || *delta < 1 || !isInteger(limit->dtype()) ||
      (*start == 0 && *delta == 1 && !cast))
    return noMatch();
  const Dim span = scalarContents(limit) - *start;
  if (!(floorDiv(span, *delta) * *delta).sameAs(span)) return noMatch();
  Patch patch(root);
  Value* first = patch.intScalar(*start);
  Value* step = patch.intScalar(*delta);
  Value* count =
      patch.add(Op::Div, {patch.add(Op::Sub, {patch.cast(limit, DType::I64), first}), step});
  Value* numbers = patch.add(Op::Add, {patch.add(Op::Mul, {patch.iota(count), step}), first});
  patch.replace(root.result(), patch.cast(numbers, dtype));
  return patch;
}

}  // namespace

std::span<const Rule> respellingRules() {
  static constexpr Rule kRules[] = {
      {"pad-before-cutting", on<Op::Pad, Op::Concat>, padBeforeCutting},
      {"measure-first-step", on<Op::Shape>, measureFirstStep},
      {"count-from-zero", on<Op::Range>, countFromZero}};
  return kRules;
}

}  // namespace cellfuse::stream
