#include "stream/axes.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/query.h"
#include "ir/slice.h"

namespace cellfuse::stream {
namespace {

using Axis = std::optional<int>;

Axis keptIf(bool condition, int axis) { return condition ? Axis(axis) : std::nullopt; }

Axis besides(const Axis& worked, int axis) { return keptIf(worked && *worked != axis, axis); }

Axis afterDropping(const std::optional<Ints>& dropped, int axis, bool keepsDims) {
  if (!dropped || contains(*dropped, axis)) return std::nullopt;
  const auto isInFront = [&](int64_t other) { return other < axis; };
  return keepsDims ? axis : axis - static_cast<int>(std::ranges::count_if(*dropped, isInFront));
}

Axis afterInserting(std::optional<Ints> inserted, int axis) {
  if (!inserted) return std::nullopt;
  std::ranges::sort(*inserted);
  for (const int64_t other : *inserted)
    if (other <= axis) ++axis;
  return axis;
}

Dim entryOf(const Value* list, size_t index) {
  return list && list->contents() && index < list->contents()->size() ? (*list->contents())[index]
                                                                      : Dim();
}

Axis throughMatMul(const Node& node, int operand, int axis) {
  const int rank = node.operand(operand)->rank();
  const int otherRank = node.operand(1 - operand)->rank();
  const int summed = operand == 0 || rank == 1 ? rank - 1 : rank - 2;
  if (axis == summed || otherRank < 1) return std::nullopt;
  if (otherRank == 1) return axis < summed ? axis : axis - 1;
  return axis + node.result()->rank() - rank;
}

Axis throughGemm(const Node& node, int operand, int axis) {
  if (operand == 2) return axis + 2 - node.operand(2)->rank();
  const bool isTransposed = node.attrs().getInt(operand == 0 ? "transA" : "transB") != 0;
  return keptIf((isTransposed ? 1 - axis : axis) == operand, operand);
}

Axis throughEinsum(const Node& node, int operand, int axis) {
  std::vector<int> ranks;
  for (const Value* factor : node.operands()) ranks.push_back(factor->rank());
  const std::optional<EinsumLabels> labels = parseEinsum(node.attrs().getString("equation"), ranks);
  if (!labels) return std::nullopt;
  const std::string& own = labels->operands[operand];
  const size_t position = labels->result.find(own[axis]);
  return keptIf(position != std::string::npos && std::ranges::count(own, own[axis]) == 1,
                static_cast<int>(position));
}

Axis throughGather(const Node& node, int operand, int axis) {
  const Axis picked = axisOf(node);
  const int indexRank = node.operand(1)->rank();
  if (!picked || indexRank < 0) return std::nullopt;
  if (operand == 1) return *picked + axis;
  return keptIf(axis != *picked, axis < *picked ? axis : axis + indexRank - 1);
}

// Only along the batch: the steps are not independent.
Axis throughCell(const Value* result, int operand, int axis) {
  const bool isSequence = operand < 2;
  return keptIf(operand < 4 && axis == (isSequence ? 1 : 0), result->index() == 0 ? 1 : 0);
}

bool leavesAlone(const Node& node, int axis) {
  const std::optional<Window> window = windowOf(node, axis);
  return axis == 0 || (window && window->reach == 1 && window->stride == 1 && window->before == 0 &&
                       window->after == 0);
}

bool padsNothing(const Node& pad, int axis) {
  const std::optional<int> entry = entryFor(pad, axis);
  if (!entry || !pad.operand(1)->contents()) return false;
  const size_t half = pad.operand(1)->contents()->size() / 2;
  return *entry < 0 ||
         (entryOf(pad.operand(1), *entry).is(0) && entryOf(pad.operand(1), *entry + half).is(0));
}

bool resizesNothing(const Node& resize, int axis) {
  const Tensor* scales = resize.operand(2) ? resize.operand(2)->constant() : nullptr;
  return scales && !resize.attrs().has("axes") && axis < scales->size() &&
         scales->doubleAt(axis) == 1 &&
         !resize.attrs().getString("coordinate_transformation_mode").starts_with("tf_");
}

// For operators whose other operands are parameters.
Axis throughFirstOperand(const Node& node, int axis) {
  const int rank = node.operand(0)->rank();
  const Attributes& attrs = node.attrs();
  const bool keepsDims = attrs.getInt("keepdims", 1) != 0;
  if (isReduction(node.op())) return afterDropping(reducedAxes(node), axis, keepsDims);
  switch (node.op()) {
    case Op::Identity:
      return axis;
    case Op::Transpose: {
      const Ints perm = permutationOf(node);
      return perm.empty() ? Axis() : static_cast<int>(inversePermutation(perm)[axis]);
    }
    case Op::Squeeze:
      return afterDropping(constantAxes(node.operand(1), rank), axis, false);
    case Op::Unsqueeze:
      return afterInserting(constantAxes(node.operand(1), node.result()->rank()), axis);
    case Op::OneHot: {
      const Axis added = normalizeAxis(attrs.getInt("axis", -1), rank + 1);
      return added ? afterInserting(Ints{*added}, axis) : std::nullopt;
    }
    case Op::ArgMax:
    case Op::ArgMin: {
      const Axis searched = axisOf(node);
      return searched ? afterDropping(Ints{*searched}, axis, keepsDims) : std::nullopt;
    }
    case Op::Flip:
    case Op::Split:
      return besides(axisOf(node), axis);
    case Op::Hardmax:
    case Op::LogSoftmax:
    case Op::LpNormalization:
    case Op::Softmax:
    case Op::TopK:
      return besides(axisOf(node, -1), axis);
    case Op::CumSum: {
      const std::optional<int64_t> summed = constantInt(node.operand(1));
      return summed ? besides(normalizeAxis(*summed, rank), axis) : std::nullopt;
    }
    case Op::DFT: {
      const std::optional<int64_t> along = node.operand(2) ? constantInt(node.operand(2)) : -2;
      return along && axis != rank - 1 ? besides(normalizeAxis(*along, rank), axis) : std::nullopt;
    }
    case Op::DequantizeLinear:
    case Op::QuantizeLinear:
      return keptIf(attrs.getInt("block_size") == 0 &&
                        (node.operand(1)->shape().elementCount().is(1) || axisOf(node, 1) != axis),
                    axis);
    case Op::Slice:
      return keptIf(entryFor(node, axis) == -1, axis);
    case Op::Pad:
      return keptIf(padsNothing(node, axis), axis);
    case Op::Resize:
      return keptIf(resizesNothing(node, axis), axis);
    case Op::Tile:
      return keptIf(entryOf(node.operand(1), axis).is(1), axis);
    case Op::Expand:
      return axis + node.result()->rank() - rank;
    case Op::BatchNormalization:
      return keptIf(axis != 1 && attrs.getInt("training_mode") == 0, axis);
    case Op::LRN:
      return keptIf(axis != 1, axis);
    case Op::AveragePool:
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::DepthToSpace:
    case Op::GlobalAveragePool:
    case Op::GlobalLpPool:
    case Op::GlobalMaxPool:
    case Op::GroupNormalization:
    case Op::InstanceNormalization:
    case Op::LpPool:
    case Op::MaxPool:
    case Op::SpaceToDepth:
    case Op::STFT:
      return keptIf(leavesAlone(node, axis), axis);
    default:
      return std::nullopt;
  }
}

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

// The elements keep their order, so as many must lie in front of the steps as before.
std::optional<Place> throughReshape(const Shape& from, const Shape& to, const Place& place) {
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

}  // namespace

std::optional<int> axisThrough(const Value* result, int operand, int axis) {
  const Node& node = *result->producer();
  const int rank = node.operand(operand)->rank();
  if (result->rank() < 0 || rank < 0 || !result->type().isTensor()) return std::nullopt;
  if (isCell(node.op())) return throughCell(result, operand, axis);
  if (result->index() > 0 && !node.is(Op::Split) && !node.is(Op::TopK)) return std::nullopt;
  const int aligned = axis + result->rank() - rank;
  if (isElementwise(node.op())) return aligned;
  switch (node.op()) {
      // clang-format off
    case Op::Concat: return besides(axisOf(node), axis);
    case Op::Einsum: return throughEinsum(node, operand, axis);
    case Op::Gather: return throughGather(node, operand, axis);
    case Op::Gemm: return throughGemm(node, operand, axis);
    case Op::MatMul: return throughMatMul(node, operand, axis);
    // clang-format on
    case Op::LayerNormalization:
    case Op::RMSNormalization:
      return keptIf(aligned < axisOf(node, -1).value_or(0), aligned);
    default:
      return operand == 0 ? throughFirstOperand(node, axis) : std::nullopt;
  }
}

std::optional<Place> placeThrough(const Value* result, int operand, const Place& place) {
  const Node& node = *result->producer();
  if (const Axis axis = axisThrough(result, operand, place.axis)) {
    Place moved = place;
    moved.axis = *axis;
    if (!moved.isMerged()) moved.length = result->shape()[*axis];
    return moved;
  }
  if (!isReshape(node.op()) || operand != 0) return std::nullopt;
  return throughReshape(node.operand(0)->shape(), result->shape(), place);
}

std::optional<Window> windowOf(const Node& node, int axis) {
  const bool hasWeights = node.is(Op::Conv) || node.is(Op::ConvTranspose);
  const bool isPool = node.is(Op::AveragePool) || node.is(Op::LpPool) || node.is(Op::MaxPool);
  if (axis < 2 || !(hasWeights || isPool)) return std::nullopt;
  const auto entry = [&](std::string_view name, int index, int64_t otherwise) {
    const Ints list = node.attrs().getInts(name);
    return index < std::ssize(list) ? list[index] : otherwise;
  };
  const Dim size =
      hasWeights ? node.operand(1)->shape()[axis] : Dim(entry("kernel_shape", axis - 2, 0));
  const Dim reach = (size - 1) * entry("dilations", axis - 2, 1) + 1;
  if (!reach.isConstant() || reach.value() < 1) return std::nullopt;
  Window window{reach.value(), entry("strides", axis - 2, 1)};
  const std::string padding = node.attrs().getString("auto_pad", "NOTSET");
  if (padding == "NOTSET") {
    window.before = entry("pads", axis - 2, 0);
    window.after = entry("pads", node.operand(0)->rank() + axis - 4, 0);
  } else if (padding != "VALID") {
    window.before = (padding == "SAME_LOWER" ? window.reach : window.reach - 1) / 2;
    window.after = window.reach - 1 - window.before;
  }
  if (!node.is(Op::ConvTranspose)) return window;
  if (node.attrs().has("output_shape")) return std::nullopt;
  // Its pads are cut from a convolution that is fully padded.
  window.before = window.reach - 1 - window.before;
  window.after = window.reach - 1 - window.after + entry("output_padding", axis - 2, 0);
  return window;
}

std::optional<Padding> paddingOf(const Node& pad, int axis) {
  const Ints pads = constantInts(pad.operand(1)).value_or(Ints());
  const int entry = entryFor(pad, axis).value_or(-1);
  if (entry < 0 || entry >= std::ssize(pads) / 2) return std::nullopt;
  return Padding{pads[entry], pads[entry + pads.size() / 2]};
}

std::optional<int> entryFor(const Node& node, int axis) {
  const int rank = node.operand(0)->rank();
  const std::optional<Ints> axes = node.is(Op::Slice) ? slicedAxes(node)
                                   : node.operand(3)  ? constantAxes(node.operand(3), rank)
                                                      : countingFrom(0, rank);
  if (!axes || std::ranges::count(*axes, axis) > 1) return std::nullopt;
  return contains(*axes, axis) ? static_cast<int>(std::ranges::find(*axes, axis) - axes->begin())
                               : -1;
}

std::optional<Ints> reducedAxes(const Node& node) {
  const int rank = node.operand(0)->rank();
  const std::optional<Ints> axes = node.operand(1) ? constantAxes(node.operand(1), rank) : Ints();
  const bool takesAll = axes && axes->empty() && node.attrs().getInt("noop_with_empty_axes") == 0;
  return takesAll ? countingFrom(0, rank) : axes;
}

bool isUniformAlong(const Value* value, int axis) {
  while (!value->shape()[axis].is(1) && !splatOf(value)) {
    if (value->constant()) return repeatsAlong(*value->constant(), axis);
    const Node* node = value->producer();
    if (!node || !node->operand(0) || node->operand(0)->rank() < 0) return false;
    const Value* source = node->operand(0);
    if (node->is(Op::Transpose) && !permutationOf(*node).empty()) {
      axis = static_cast<int>(permutationOf(*node)[axis]);
    } else if (node->is(Op::Unsqueeze)) {
      const Axis own = afterDropping(constantAxes(node->operand(1), value->rank()), axis, false);
      if (!own) return false;
      axis = *own;
    } else if (node->is(Op::Expand) || node->is(Op::Tile) || node->is(Op::Cast)) {
      axis -= value->rank() - source->rank();
      if (axis < 0) return true;
    } else {
      return false;
    }
    value = source;
  }
  return true;
}

}  // namespace cellfuse::stream
