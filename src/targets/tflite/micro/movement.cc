#include <algorithm>

#include "ops/query.h"
#include "targets/tflite/kernels.h"
#include "targets/tflite/lower.h"
#include "targets/tflite/micro/spellings.h"

// The ways of moving elements that Micro lacks. Every size is fixed there.

namespace cellfuse::tflite_writer {
namespace {

using namespace lowering;

Value* tiled(Builder& b, Value* x, const Value* repeats) {
  const std::optional<Ints> counts = constantInts(repeats);
  if (!counts || std::ssize(*counts) != x->rank()) return nullptr;
  for (int axis = 0; axis < std::ssize(*counts); ++axis) {
    const int64_t count = (*counts)[axis];
    if (count == 1) continue;
    Ints wider(x->rank() + 1, 1);
    wider[axis] = count;
    x = b.mergeAxes(b.add(Op::Expand, {b.unsqueeze(x, {axis}), b.ints(wider)}), axis);
  }
  return x;
}

Term fromTheFront(const Term& index, const Term& size) {
  const Term wide = index.cast(DType::I64);
  return wide + (wide < 0).cast(DType::I64) * size;
}

// The axes that a GatherND indexes become one.
Value* gatheredFromRows(Builder& b, const op::GatherND<Node>& gather) {
  const int last = gather.indices()->rank() - 1;
  const int64_t depth = gather.indices()->shape()[last].value();
  Value* x = gather.x();
  if (depth <= kMostIndexedOnMicro || depth > x->rank() || gather.batchAxes() != 0) return nullptr;
  const auto coordinate = [&](int64_t axis) {
    return fromTheFront({b, b.pick(gather.indices(), last, axis)}, sizeOf(b, gather.x(), axis));
  };
  Term rows = coordinate(0);
  for (int64_t axis = 1; axis < depth; ++axis) {
    rows = rows * sizeOf(b, gather.x(), axis);
    rows = rows + coordinate(axis);
    x = b.mergeAxes(x, 0);
  }
  return b.add(Op::Gather, {x, rows});
}

// One Gather from the first two axes together.
Value* reversedRows(Builder& b, const op::ReverseSequence<Node>& reverse) {
  Value* x = reverse.x();
  if (x->rank() < 2 || !reverse.hasValidAxes()) return nullptr;
  const auto time = static_cast<int>(reverse.timeAxis());
  const Term steps = along(positions(sizeOf(b, x, time)), time, 2);
  const Term rows = along(positions(sizeOf(b, x, 1 - time)), 1 - time, 2);
  const Term lengths = along(Term(b, reverse.lengths()).cast(DType::I64), 1 - time, 2);
  const Term sources = steps + (steps < lengths).cast(DType::I64) * (lengths + (-1 - steps * 2));
  const Term width = sizeOf(b, x, 1);
  return b.add(Op::Gather,
               {b.mergeAxes(x, 0), time == 0 ? sources * width + rows : rows * width + sources});
}

// STRIDED_SLICE takes constant bounds only.
Value* sliceAtComputedStart(Builder& b, const Node& node) {
  const op::Slice slice(node);
  const Ints axes = slice.axes().value_or(Ints());
  if (axes.empty() || slice.steps() != Ints(axes.size(), 1) ||
      (constantInts(slice.starts()) && constantInts(slice.ends())))
    return nullptr;
  Value* x = slice.x();
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Term given(b, b.pick(slice.starts(), 0, i));
    const Term start = atLeast(fromTheFront(given, sizeOf(b, x, axes[i])), 0);
    const Term count(b, b.intScalar(node.result()->shape()[axes[i]].value()));
    x = b.add(Op::Gather, {x, start + positions(count)}, {{"axis", axes[i]}});
  }
  return x;
}

Value* rangeOfFixedLength(Builder& b, const Node& node) {
  const op::Range range(node);
  const Term count(b, b.intScalar(node.result()->shape()[0].value()));
  return positions(count).cast(node.result()->dtype()) * range.step() + range.start();
}

}  // namespace

Values expandMovementForMicro(Builder& b, const Node& node) {
  const auto isFixed = [](const Value* value) { return !value || value->shape().constant(); };
  if (!std::ranges::all_of(node.operands(), isFixed) || node.resultCount() != 1 ||
      !isFixed(node.result()) || node.result()->shape().elementCount().is(0))
    return {};
  switch (node.op()) {
    case Op::ChannelsLast:
      return convolutionByPlanes(b, node);
    case Op::GatherND:
      return only(gatheredFromRows(b, op::GatherND(node)));
    case Op::Range:
      return {rangeOfFixedLength(b, node)};
    case Op::ReverseSequence:
      return only(reversedRows(b, op::ReverseSequence(node)));
    case Op::ScatterND:
      return only(scatterWithoutKernel(b, node));
    case Op::Slice:
      return only(sliceAtComputedStart(b, node));
    case Op::Tile:
      return only(tiled(b, node.operand(0), node.operand(1)));
    default:
      return {};
  }
}

}  // namespace cellfuse::tflite_writer
