// Operators whose addresses are data.

#include <algorithm>

#include "ir/control_flow.h"
#include "ops/views.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// Constant indices that grow evenly along each of their axes, as the frames of a signal do, are
// only strides.
std::optional<Array> strided(Emitter& e, const Array& x, const Array& indices) {
  const std::optional<Tensor> tensor = e.constantOf(indices);
  if (!tensor || tensor->size() == 0) return std::nullopt;
  const Ints places = tensor->toInts();
  const auto [least, most] = std::ranges::minmax(places);
  if (least < -kFarIndex || most > kFarIndex || (least < 0) != (most < 0) ||
      !provenAtMost(std::max(most + 1, -least), x.sizes()[0]))
    return std::nullopt;
  const Ints strides = stridesOf(tensor->dims());
  Dims steps;
  for (int axis = 0; axis < tensor->rank(); ++axis)
    steps.emplace_back(tensor->dim(axis) > 1 ? places[strides[axis]] - places[0] : 0);
  for (int64_t i = 0; i < tensor->size(); ++i) {
    int64_t expected = places[0];
    for (int axis = 0; axis < tensor->rank(); ++axis)
      expected += i / strides[axis] % tensor->dim(axis) * steps[axis].value();
    if (places[i] != expected) return std::nullopt;
  }
  const Dim start = least < 0 ? x.sizes()[0] + places[0] : places[0];
  const Array source = provenAtMost(tensor->size(), x.sizes()[0]) ? x : e.trivial(x);
  return source.sliced(0, start, 2).unfolded(0, indices.sizes(), steps);
}

Array gathered(Emitter& e, const Node& node, int axis) {
  const Array indices = e(node.operand(1));
  const Array x = e(node.operand(0)).withAxisMoved(axis, 0);
  std::optional<Array> result = strided(e, x, indices);
  if (!result) result = indexed(e, e.stored(e(node.operand(0))).withAxisMoved(axis, 0), {indices});
  Ints order = countingFrom(0, result->rank());
  std::rotate(order.begin(), order.begin() + indices.rank(), order.begin() + indices.rank() + axis);
  return result->permuted(order);
}

// The indices of GatherND or ScatterND, one array for each axis that they name.
std::optional<Arrays> coordinatesOf(Emitter& e, const Node& node) {
  const Array tuples = e.trivial(e(node.operand(1)));
  if (tuples.rank() == 0 || op::GatherND(node).batchAxes() != 0) return std::nullopt;
  const Dim depth = tuples.sizes().back();
  if (!depth.isConstant() || depth.is(0) || depth.value() > node.operand(0)->rank())
    return std::nullopt;
  Arrays coordinates;
  for (int64_t i = 0; i < depth.value(); ++i)
    coordinates.push_back(tuples.picked(tuples.rank() - 1, i));
  return coordinates;
}

// A loop that fills a list would otherwise copy all of it at each step.
bool mayOverwrite(const Value* x, const Node& user) {
  if (readersOf(x).size() != 1 || x->region() != user.parent()) return false;
  if (x->producer(Op::ScatterND)) return true;
  const Node* owner = x->isArgument() ? x->region()->owner() : nullptr;
  return owner && (owner->is(Op::Loop) ? x->index() >= 2 : x->index() < stateCountOf(*owner));
}

Arrays scattered(Emitter& e, const Node& node) {
  using enum op::Combine;
  const op::Scatter given(node);
  const op::Combine combine = given.combine();
  const std::optional<Arrays> coordinates = coordinatesOf(e, node);
  if (!coordinates || combine > Min || (combine != Overwrite && given.x()->dtype() == DType::F16))
    return {};
  const Array result = mayOverwrite(given.x(), node) ? e(given.x()) : e.copy(e(given.x()));
  const Array target = indexed(e, result, *coordinates);
  Array value = e.reshape(e(given.updates()), target.sizes());
  const Op op = combine == Add   ? Op::Add
                : combine == Mul ? Op::Mul
                : combine == Max ? Op::Max
                                 : Op::Min;
  if (combine != Overwrite) value = e.apply(op, {target, value});
  e.store(target, value, Nest::Order::Serial);
  return {result};
}

Arrays reversedSequence(Emitter& e, const Node& node) {
  const op::ReverseSequence given(node);
  if (!given.hasValidAxes() || given.x()->rank() < 2 || given.lengths()->rank() != 1) return {};
  const int time = static_cast<int>(given.timeAxis());
  const Array x = e.stored(e(given.x())).withAxisMoved(time, 0);
  const Dims sizes{x.sizes()[0], x.sizes()[1]};
  const Array steps = Array::positions(sizes[0]).repeated(1, sizes[1]);
  const Array lengths = e.broadcast(e.cast(e(given.lengths()), DType::I64), sizes);
  const Array mirrored = e.apply(Op::Sub, {e.apply(Op::Sub, {lengths, steps}), Array::number(1)});
  const Array sources =
      e.apply(Op::Where, {e.apply(Op::Less, {steps, lengths}, DType::Bool), mirrored, steps});
  const Array rows = Array::positions(sizes[1]).repeated(0, sizes[0]);
  return {indexed(e, x, {sources, rows}).withAxisMoved(0, time)};
}

}  // namespace

Array indexed(Emitter& e, const Array& x, const Arrays& indices) {
  const int depth = static_cast<int>(indices.size());
  Array rest = x;
  Arrays checked;
  for (int axis = 0; axis < depth; ++axis) {
    // A bad index becomes 0, which must then be there.
    e.requireAtMost(minOf(indices[axis].count(), 1), x.sizes()[axis]);
    Array index = Array::combine(
        {.kind = Instruction::Kind::Index, .dtype = DType::I64, .scales = {x.sizes()[axis]}},
        {e.cast(indices[axis], DType::I64)});
    for (int inner = depth; inner < x.rank(); ++inner)
      index = index.repeated(index.rank(), x.sizes()[inner]);
    checked.push_back(index);
    rest = rest.picked(0, 0);
  }
  for (int axis = 0; axis < indices[0].rank(); ++axis)
    rest = rest.repeated(axis, indices[0].sizes()[axis]);
  Instruction load = rest.result();
  for (int axis = 0; axis < depth; ++axis) load.scales.push_back(x.stride(axis));
  return Array::combine(load, checked);
}

Arrays emitIndexing(Emitter& e, const Node& node) {
  switch (node.op()) {
    case Op::Gather: {
      const std::optional<int> axis = axisOf(node);
      return axis ? Arrays{gathered(e, node, *axis)} : Arrays();
    }
    case Op::GatherND: {
      const std::optional<Arrays> coordinates = coordinatesOf(e, node);
      return coordinates ? Arrays{indexed(e, e.stored(e(node.operand(0))), *coordinates)}
                         : Arrays();
    }
    case Op::ScatterND:
      return scattered(e, node);
    case Op::ReverseSequence:
      return reversedSequence(e, node);
    case Op::NonZero:
    case Op::Unique:
      e.refuseForSizes();
    default:
      return {};
  }
}

}  // namespace cellfuse::c_writer
