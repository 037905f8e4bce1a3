#include "ops/axes.h"

#include "ir/indexing.h"
#include "ops/definition.h"
#include "ops/query.h"

namespace cellfuse {
namespace {

bool repeatsAlong(const Tensor& tensor, int axis) {
  if (!isNumeric(tensor.dtype())) return false;
  const int64_t stride = stridesOf(tensor.dims())[axis];
  for (int64_t i = 0; i < tensor.size(); ++i)
    if (i / stride % tensor.dim(axis) > 0 && tensor.doubleAt(i) != tensor.doubleAt(i - stride))
      return false;
  return true;
}

std::optional<Dim> exactQuotient(const Dim& whole, const Dim& part) {
  if (whole.sameAs(part)) return Dim(1);
  const Dim quotient = floorDiv(whole, part);
  return (quotient * part).sameAs(whole) ? std::optional(quotient) : std::nullopt;
}

// The elements keep their order, so as many must lie in front of the run as before.
std::optional<Place> placeAfterReshape(const Shape& from, const Shape& to, const Place& place) {
  Dim inFront = place.outer;
  for (int axis = 0; axis < place.axis; ++axis) inFront = inFront * from[axis];
  Dim passed = 1;
  for (int axis = 0; axis < to.rank(); passed = passed * to[axis++]) {
    const std::optional<Dim> outer = exactQuotient(inFront, passed);
    const std::optional<Dim> inner =
        outer ? exactQuotient(to[axis], *outer * place.length) : std::nullopt;
    if (outer && inner) return Place{axis, place.length, *outer, *inner};
  }
  return std::nullopt;
}

bool hasAxes(const Value* value) { return value && value->type().isTensor() && value->rank() >= 0; }

}  // namespace

AxisPath pathOf(const Value* result, int operand, int axis) {
  const Node& node = *result->producer();
  const Value* source = node.operand(operand);
  const auto follow = ops::definitionOf(node.op()).axes;
  if (!follow || !hasAxes(result) || !hasAxes(source) || axis < 0 || axis >= source->rank())
    return {};
  AxisPath path = follow({node, *result, operand, axis});
  if (path.to < 0 || path.to >= result->rank()) return {};
  if (path.is(AxisPath::Kind::Carried) && source->shape()[axis].is(1) &&
      !result->shape()[path.to].is(1))
    path.kind = AxisPath::Kind::Broadcast;
  return path;
}

std::optional<int> axisAfter(const Value* result, int operand, int axis) {
  const AxisPath path = pathOf(result, operand, axis);
  return path.is(AxisPath::Kind::Carried) ? std::optional(path.to) : std::nullopt;
}

std::optional<int> axisBefore(const Value* result, int operand, int axis) {
  const Value* source = result->producer()->operand(operand);
  for (int own = 0; source && own < source->rank(); ++own)
    if (axisAfter(result, operand, own) == axis) return own;
  return std::nullopt;
}

bool treatsPositionsAlike(const Value* result, int axis) {
  const Node& node = *result->producer();
  bool isAlike = has(node.op(), kBroadcasts);
  for (int i = 0; i < node.operandCount(); ++i) {
    if (!node.operand(i)) continue;
    if (!hasAxes(node.operand(i))) return false;
    for (int own = 0; own < node.operand(i)->rank(); ++own) {
      const AxisPath path = pathOf(result, i, own);
      if (path.to != axis) continue;
      if (path.is(AxisPath::Kind::Mixed) || path.is(AxisPath::Kind::Windowed)) return false;
      isAlike = true;
    }
  }
  return isAlike;
}

bool isUniformAlong(const Value* value, int axis) {
  while (!value->shape()[axis].is(1) && !splatOf(value)) {
    if (value->constant()) return repeatsAlong(*value->constant(), axis);
    const Node* node = value->producer();
    if (!node || !(has(node->op(), kSelects) || node->is(Op::Cast))) return false;
    // Tile repeats the whole axis.
    const AxisPath own = node->is(Op::Tile) ? pathOf(value, 0, axis) : AxisPath();
    const std::optional<int> before = own.to == axis ? axis : axisBefore(value, 0, axis);
    if (!before) return node->is(Op::Expand) && treatsPositionsAlike(value, axis);
    // Each position may select in its own way, as by the lengths of a ReverseSequence.
    for (int i = 1; i < node->operandCount(); ++i)
      if (axisBefore(value, i, axis)) return false;
    value = node->operand(0);
    axis = *before;
  }
  return true;
}

std::optional<Place> placeAfter(const Value* result, int operand, const Place& place) {
  const Node& node = *result->producer();
  if (const std::optional<int> axis = axisAfter(result, operand, place.axis)) {
    Place moved = place;
    moved.axis = *axis;
    if (!moved.isMerged()) moved.length = result->shape()[*axis];
    return moved;
  }
  if (!isReshape(node.op()) || operand != 0) return std::nullopt;
  return placeAfterReshape(node.operand(0)->shape(), result->shape(), place);
}

}  // namespace cellfuse
