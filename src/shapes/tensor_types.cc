#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "ir/indexing.h"
#include "ir/query.h"
#include "ir/size_names.h"
#include "ir/slice.h"
#include "shapes/infer.h"
#include "shapes/rules.h"

namespace cellfuse::shapes {
namespace {

// Two sizes that must be equal if the model is to run: the more telling one.
Dim sharper(const Dim& a, const Dim& b) { return !a.isKnown() || b.isConstant() ? b : a; }

Shape broadcastShapes(const Shape& a, const Shape& b) {
  if (!a.hasRank() || !b.hasRank()) return {};
  if (a.rank() < b.rank()) return broadcastShapes(b, a);
  Dims dims = a.dims();
  for (int back = 1; back <= b.rank(); ++back)
    dims[a.rank() - back] = broadcast(a[-back], b[-back]);
  return dims;
}

// The elements of a vector of integers, each as far as it is known.
Shape listed(const Value* vector) {
  if (!vector || !vector->type().isTensor()) return {};
  if (vector->contents()) return *vector->contents();
  const std::optional<Ints> numbers = constantInts(vector);
  return numbers ? Shape::of(*numbers) : Shape();
}

Type ofElementwise(const Node& node) {
  using enum Op;
  Type type{node.operand(node.is(Where) ? 1 : 0)->dtype(), node.operand(0)->shape()};
  for (const Value* operand : node.operands())
    if (operand && !node.is(Clip) && !node.is(PRelu))
      type.shape = broadcastShapes(type.shape, operand->shape());
  for (const Op test : {Equal, Greater, GreaterOrEqual, IsInf, IsNaN, Less, LessOrEqual})
    if (node.is(test)) type.dtype = DType::Bool;
  if (node.is(Cast)) type.dtype = static_cast<DType>(node.attrs().getInt("to"));
  return type;
}

Shape ofReduction(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const bool keeps = node.attrs().getInt("keepdims", 1) != 0;
  std::optional<Ints> axes = node.operand(1) ? constantInts(node.operand(1)) : Ints();
  if (axes && axes->empty()) {
    if (node.attrs().getInt("noop_with_empty_axes") != 0) return shape;
    if (!keeps) return Shape::scalar();
    return shape.hasRank() ? Dims(shape.rank(), 1) : Shape();
  }
  axes = constantAxes(node.operand(1), shape.rank());
  if (!axes) return keeps && shape.hasRank() ? Shape::ofRank(shape.rank()) : Shape();
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (keeps || !contains(*axes, axis)) dims.push_back(contains(*axes, axis) ? 1 : shape[axis]);
  return dims;
}

// A 0 in a Reshape's target means "copy". That changes no element if only an empty tensor gets it.
bool isZeroOnlyIfEmpty(const Dim& size, const Shape& source) {
  const Dim count = source.elementCount();
  if (provenAtMost(1, size) || (floorDiv(count, size) * size).sameAs(count)) return true;
  // Another tensor's batch or length is taken to be 0 only together with this one's, unless the
  // source tells the two apart.
  const auto mayBeTheSame = [&](const Dim& own) {
    return !own.isConstant() &&
           (!publicNameOf(own) || !publicNameOf(size) || areNamesakes(own, size));
  };
  return (!source.hasRank() || std::ranges::any_of(source.dims(), mayBeTheSame)) &&
         isMadeOfSizes(size) && size.lowerBound(1) >= 1;
}

Shape ofReshape(const Node& node) {
  const Shape& source = node.operand(0)->shape();
  const Shape target = listed(node.operand(1));
  if (!target.hasRank()) return {};
  Dims dims = target.dims();
  std::vector<int> open;
  const bool copies = node.attrs().getInt("allowzero") == 0;
  for (int axis = 0; axis < target.rank(); ++axis) {
    if (copies && dims[axis].is(0)) dims[axis] = source[axis];
    if (dims[axis].sameAs(source[axis])) continue;
    if (!provenAtMost(0, dims[axis]) || (copies && !isZeroOnlyIfEmpty(dims[axis], source))) {
      dims[axis] = 1;
      open.push_back(axis);
    }
  }
  const Dim rest = floorDiv(source.elementCount(), Shape(dims).elementCount());
  for (const int axis : open) dims[axis] = open.size() == 1 ? rest : Dim();
  return dims;
}

Shape ofFlatten(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  if (!shape.hasRank()) return Shape::ofRank(2);
  int64_t split = node.attrs().getInt("axis", 1);
  if (split < 0) split += shape.rank();
  Dims dims{1, 1};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Dim& side = dims[axis < split ? 0 : 1];
    side = side * shape[axis];
  }
  return dims;
}

Shape ofSqueeze(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const auto axes = node.operand(1) ? constantAxes(node.operand(1), shape.rank()) : Ints();
  if (!axes || !shape.hasRank()) return {};
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes->empty() && !shape[axis].isConstant()) return {};
    if (axes->empty() ? !shape[axis].is(1) : !contains(*axes, axis)) dims.push_back(shape[axis]);
  }
  return dims;
}

Shape ofUnsqueeze(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const int added = listed(node.operand(1)).rank();
  if (!shape.hasRank() || added < 0) return {};
  std::optional<Ints> axes = constantAxes(node.operand(1), shape.rank() + added);
  if (!axes) return Shape::ofRank(shape.rank() + added);
  std::ranges::sort(*axes);
  Dims dims = shape.dims();
  for (const int64_t axis : *axes) dims.insert(dims.begin() + axis, 1);
  return dims;
}

Shape ofTranspose(const Node& node) {
  const Ints perm = permutationOf(node);
  if (perm.empty() && node.operand(0)->rank() != 0) return {};
  Dims dims;
  for (const int64_t axis : perm) dims.push_back(node.operand(0)->shape()[axis]);
  return dims;
}

Shape ofConcat(const Node& node) {
  int rank = -1;
  for (const Value* part : node.operands()) rank = std::max(rank, part->rank());
  const std::optional<int> joined = normalizeAxis(node.attrs().getInt("axis"), rank);
  if (!joined) return {};
  Dims dims(rank);
  dims[*joined] = 0;
  // ONNX Runtime ignores the other sizes of an empty part, so one that cannot be empty is asked
  // first.
  Values parts = node.operands();
  std::ranges::stable_partition(
      parts, [&](const Value* part) { return provenAtMost(1, part->shape()[*joined]); });
  for (const Value* part : parts) {
    if (part->shape()[*joined].is(0)) continue;
    for (int axis = 0; axis < rank; ++axis) {
      const Dim size = part->shape()[axis];
      dims[axis] = axis == *joined ? dims[axis] + size : sharper(dims[axis], size);
    }
  }
  for (int axis = 0; axis < rank; ++axis)
    if (!dims[axis].isKnown() && axis != *joined) dims[axis] = node.operand(0)->shape()[axis];
  return dims;
}

Types ofSplit(const Node& node) {
  const Value* x = node.operand(0);
  Types parts(node.resultCount(), {x->dtype(), {}});
  const std::optional<int> axis = axisOf(node);
  if (!axis || parts.empty()) return parts;
  const Dim total = x->shape()[*axis];
  const Dim each = floorDiv(total + (node.resultCount() - 1), node.resultCount());
  const Shape sizes = listed(node.operand(1));
  for (int i = 0; i < node.resultCount(); ++i) {
    Dims dims = x->shape().dims();
    dims[*axis] = node.operand(1) ? sizes[i] : i + 1 < node.resultCount() ? each : total - each * i;
    parts[i].shape = dims;
  }
  return parts;
}

Dim clampedBound(const Dim& bound, const Dim& size) {
  if (provenAtMost(kFarIndex, bound)) return size;
  if (provenAtMost(bound, -kFarIndex)) return 0;
  if (provenAtMost(0, bound)) return minOf(bound, size);
  return provenAtMost(bound, -1) ? maxOf(size + bound, 0) : Dim();
}

Dim slicedSize(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (!step.isConstant() || step.is(0)) return {};
  if (size.isConstant() && start.isConstant() && end.isConstant())
    return sliceRange(size.value(), start.value(), end.value(), step.value()).count;
  if (step.value() > 0) {
    const Dim distance = maxOf(clampedBound(end, size) - clampedBound(start, size), 0);
    return floorDiv(distance + step - 1, step);
  }
  const bool takesAll =
      (start.is(-1) || provenAtMost(kFarIndex, start)) && provenAtMost(end, -kFarIndex);
  return takesAll && step.is(-1) ? size : Dim();
}

Shape ofSlice(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  if (!shape.hasRank()) return {};
  const Shape starts = listed(node.operand(1));
  const Shape ends = listed(node.operand(2));
  const Shape steps = listed(node.operand(4));
  const auto axes = slicedAxes(node);
  if (!axes || !starts.hasRank() || starts.rank() > shape.rank())
    return Shape::ofRank(shape.rank());
  Dims dims = shape.dims();
  for (int i = 0; i < std::ssize(*axes); ++i) {
    Dim& size = dims[(*axes)[i]];
    size = slicedSize(size, starts[i], ends[i], node.operand(4) ? steps[i] : 1);
  }
  return dims;
}

Shape ofGather(const Node& node) {
  const Shape& indices = node.operand(1)->shape();
  const std::optional<int> axis = axisOf(node);
  if (!axis || !indices.hasRank()) return {};
  Dims dims = node.operand(0)->shape().dims();
  dims.insert(dims.erase(dims.begin() + *axis), indices.dims().begin(), indices.dims().end());
  return dims;
}

Shape ofTile(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Shape repeats = listed(node.operand(1));
  if (!shape.hasRank()) return {};
  Dims dims = shape.dims();
  for (int axis = 0; axis < shape.rank(); ++axis) dims[axis] = dims[axis] * repeats[axis];
  return dims;
}

Shape ofPad(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  if (!shape.hasRank()) return {};
  const Shape pads = listed(node.operand(1));
  const auto axes =
      node.operand(3) ? constantAxes(node.operand(3), shape.rank()) : countingFrom(0, shape.rank());
  if (!axes) return Shape::ofRank(shape.rank());
  Dims dims = shape.dims();
  for (int i = 0; i < std::ssize(*axes); ++i)
    dims[(*axes)[i]] = dims[(*axes)[i]] + pads[i] + pads[i + std::ssize(*axes)];
  return dims;
}

Shape ofRange(const Node& node) {
  const Dim distance = scalarContents(node.operand(1)) - scalarContents(node.operand(0));
  const Dim step = scalarContents(node.operand(2));
  if (!step.isConstant() || step.is(0)) return Shape::ofRank(1);
  const Dim sign = step.value() > 0 ? 1 : -1;
  return Dims{maxOf(floorDiv((distance + step) * sign - 1, step * sign), 0)};
}

Shape ofMatMul(const Shape& a, const Shape& b) {
  if (a.rank() < 1 || b.rank() < 1) return {};
  const auto batchOf = [](const Shape& shape) {
    return Dims(shape.dims().begin(), shape.dims().end() - std::min(shape.rank(), 2));
  };
  Dims dims = broadcastShapes(batchOf(a), batchOf(b)).dims();
  if (a.rank() > 1) dims.push_back(a[-2]);
  if (b.rank() > 1) dims.push_back(b[-1]);
  return dims;
}

Shape ofEinsum(const Node& node) {
  std::vector<int> ranks;
  for (const Value* operand : node.operands()) ranks.push_back(operand->rank());
  const std::optional<EinsumLabels> labels = parseEinsum(node.attrs().getString("equation"), ranks);
  if (!labels) return {};
  std::map<char, Dim> sizes;
  for (int i = 0; i < node.operandCount(); ++i) {
    for (int axis = 0; axis < ranks[i]; ++axis) {
      Dim& size = sizes.try_emplace(labels->operands[i][axis], 1).first->second;
      size = broadcast(size, node.operand(i)->shape()[axis]);
    }
  }
  Dims dims;
  for (const char label : labels->result) dims.push_back(sizes[label]);
  return dims;
}

Dim entryOf(const Attributes& attrs, std::string_view name, int index, const Dim& otherwise) {
  const Ints list = attrs.getInts(name);
  return index < std::ssize(list) ? Dim(list[index]) : otherwise;
}

// Convolutions and pools. Only the plain cases; ONNX's inference has the rest for fixed sizes.
std::optional<Shape> ofWindows(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Attributes& attrs = node.attrs();
  const int spatial = shape.rank() - 2;
  const std::string padding = attrs.getString("auto_pad", "NOTSET");
  if (spatial < 1 || attrs.getInt("ceil_mode") != 0 || node.resultCount() > 2) return std::nullopt;
  const auto entry = std::bind_front(entryOf, std::cref(attrs));
  const Shape weights = node.is(Op::Conv) ? node.operand(1)->shape() : Shape();
  Dims dims{shape[0], node.is(Op::Conv) ? weights[0] : shape[1]};
  for (int i = 0; i < spatial; ++i) {
    const Dim stride = entry("strides", i, 1);
    const Dim reach = (entry("kernel_shape", i, weights[i + 2]) - 1) * entry("dilations", i, 1) + 1;
    const Dim pads = padding == "VALID" ? 0 : entry("pads", i, 0) + entry("pads", i + spatial, 0);
    if (padding.starts_with("SAME") && !entry("dilations", i, 1).is(1)) return std::nullopt;
    const Dim room = shape[i + 2] + (padding.starts_with("SAME") ? -1 : pads - reach);
    // Input too short for one window counts as no input, so a symbol says more than a formula that
    // can reach 0.
    const Dim size = floorDiv(room, stride) + 1;
    dims.push_back(size.lowerBound(1) >= 1 ? size : Dim());
  }
  return dims;
}

std::optional<Shape> ofTransposedWindows(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Shape& weights = node.operand(1)->shape();
  const Attributes& attrs = node.attrs();
  const int spatial = shape.rank() - 2;
  if (spatial < 1 || attrs.has("output_shape") || attrs.getString("auto_pad").starts_with("SAME"))
    return std::nullopt;
  const auto entry = std::bind_front(entryOf, std::cref(attrs));
  Dims dims{shape[0], weights[1] * attrs.getInt("group", 1)};
  for (int i = 0; i < spatial; ++i) {
    const Dim reach = (entry("kernel_shape", i, weights[i + 2]) - 1) * entry("dilations", i, 1) + 1;
    const Dim size = (shape[i + 2] - 1) * entry("strides", i, 1) + reach +
                     entry("output_padding", i, 0) - entry("pads", i, 0) -
                     entry("pads", i + spatial, 0);
    dims.push_back(size.lowerBound(1) >= 1 ? size : Dim());
  }
  return dims;
}

std::optional<Shape> ofResize(const Node& node) {
  const Tensor* scales = node.operand(2) ? node.operand(2)->constant() : nullptr;
  Dims dims = node.operand(0)->shape().dims();
  if (!scales || dims.empty() || scales->size() != std::ssize(dims) || node.attrs().has("axes") ||
      node.attrs().getString("coordinate_transformation_mode") == "tf_crop_and_resize")
    return std::nullopt;
  for (int64_t axis = 0; axis < scales->size(); ++axis) {
    const double scale = scales->doubleAt(axis);
    if (!(scale >= 1 && scale <= 1024) || scale != std::floor(scale)) return std::nullopt;
    dims[axis] = dims[axis] * static_cast<int64_t>(scale);
  }
  return dims;
}

Shape ofChannelsLast(const Node& node) {
  Dims dims;
  for (const int64_t size : node.attrs().getInts("sizes"))
    dims.push_back(size >= 0    ? size
                   : size == -1 ? node.operand(0)->shape()[std::ssize(dims)]
                                : Dim());
  return dims;
}

// The rows of a cell or a cf.Hold. Those of a fused operator's operands must be equal.
Dim batchOf(const Node& node) {
  Dim batch = node.operand(0)->shape()[1];
  if (isCell(node.op()) && node.attrs().getString("form", "operator") == "operator") return batch;
  for (const int i : {1, 2, 3})
    if (node.operand(i)) batch = broadcast(batch, node.operand(i)->shape()[i == 1 ? 1 : 0]);
  return batch;
}

Types ofCell(const Node& node) {
  const Value* x = node.operand(0);
  const Shape& r = node.operand(5)->shape();
  const int gates = node.is(Op::LstmCell) ? 4 : node.is(Op::GruCell) ? 3 : 1;
  const Dim batch = batchOf(node);
  return {{x->dtype(), Dims{x->shape()[0], batch, r[1]}},
          {x->dtype(), Dims{batch, r[1]}},
          {x->dtype(), Dims{batch, floorDiv(r[0], gates)}}};
}

Types ofOnnxCell(const Node& node) {
  const Value* x = node.operand(0);
  const Dim directions = node.attrs().getString("direction") == "bidirectional" ? 2 : 1;
  const Dim units = node.operand(2)->shape()[2];
  const Type state{x->dtype(), Dims{directions, x->shape()[1], units}};
  return {{x->dtype(), Dims{x->shape()[0], directions, x->shape()[1], units}}, state, state};
}

// The shape of a single result that has the first operand's dtype.
std::optional<Shape> shapeOfResult(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Value* second = node.operand(1);
  if (isReduction(node.op())) return ofReduction(node);
  switch (node.op()) {
      // clang-format off
    case Op::ChannelsLast: return ofChannelsLast(node);
    case Op::Concat: return ofConcat(node);
    case Op::Einsum: return ofEinsum(node);
    case Op::Hold: return Shape(Dims{shape[0], batchOf(node), shape[2]});
    case Op::Expand: return broadcastShapes(shape, listed(second));
    case Op::Flatten: return ofFlatten(node);
    case Op::Gather: return ofGather(node);
    case Op::GatherElements: return second->shape();
    case Op::MatMul: return ofMatMul(shape, second->shape());
    case Op::Pad: return ofPad(node);
    case Op::Range: return ofRange(node);
    case Op::Reshape: return ofReshape(node);
    case Op::Slice: return ofSlice(node);
    case Op::Squeeze: return ofSqueeze(node);
    case Op::Tile: return ofTile(node);
    case Op::Transpose: return ofTranspose(node);
    case Op::Unsqueeze: return ofUnsqueeze(node);
    case Op::AveragePool: case Op::Conv: case Op::MaxPool: return ofWindows(node);
    case Op::ConvTranspose: return ofTransposedWindows(node);
    case Op::Resize: return ofResize(node);
    case Op::CumSum: case Op::Flip: case Op::LogSoftmax: case Op::ReverseSequence:
    case Op::ScatterElements: case Op::ScatterND: case Op::Softmax: return shape;
    // clang-format on
    case Op::Gemm:
      return Dims{shape[node.attrs().getInt("transA") != 0 ? 1 : 0],
                  second->shape()[node.attrs().getInt("transB") != 0 ? 0 : 1]};
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Types> tensorTypes(const Node& node) {
  const Value* first = node.operand(0);
  if (!first) return std::nullopt;
  if (isElementwise(node.op())) return Types{ofElementwise(node)};
  if (isCell(node.op())) return ofCell(node);
  if (const std::optional<Shape> shape = shapeOfResult(node))
    return Types{{first->dtype(), *shape}, {DType::I64, *shape}};  // The second is MaxPool's.
  switch (node.op()) {
    case Op::Identity:
      return Types{first->type()};
    case Op::Split:
      return ofSplit(node);
    case Op::Size:
      return Types{{DType::I64, Shape::scalar()}};
    case Op::Shape: {
      if (first->rank() < 0) return Types{{DType::I64, Shape::ofRank(1)}};
      const IndexRange axes = sliceRange(first->rank(), node.attrs().getInt("start"),
                                         node.attrs().getInt("end", kFarIndex), 1);
      return Types{{DType::I64, Dims{axes.count}}};
    }
    case Op::ConstantOfShape: {
      const Tensor* element = node.attrs().getTensor("value");
      return Types{{element ? element->dtype() : DType::F32, listed(first)}};
    }
    case Op::LengthMask:
      return Types{{DType::Bool, Dims{scalarContents(node.operand(1)), first->shape()[0]}}};
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN:
      return node.attrs().getInt("layout") == 0 ? std::optional(ofOnnxCell(node)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace cellfuse::shapes
