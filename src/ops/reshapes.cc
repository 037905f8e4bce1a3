#include "ops/reshapes.h"

#include <numeric>

#include "ir/size_names.h"
#include "ops/definition.h"
#include "ops/infer/infer.h"
#include "ops/query.h"

namespace cellfuse::ops {
namespace {

// Reshape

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
  const bool copies = !op::Reshape(node).allowsZero();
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

// An axis is carried if two of these stay: its size, the elements in front of it, and those behind.
AxisPath reshapedAxes(const AxisQuery& query) {
  if (query.operand != 0) return {};
  const Dims& from = query.node.operand(0)->shape().dims();
  const Dims& to = query.result.shape().dims();
  const auto count = [](auto first, auto last) {
    return std::accumulate(first, last, Dim(1), std::multiplies());
  };
  const auto own = from.begin() + query.axis;
  const Dim before = count(from.begin(), own);
  const Dim behind = count(own + 1, from.end());
  // Of several axes of size 1 in a row, the first goes to the first.
  int64_t skipped = 0;
  for (auto other = own; other->is(1) && other != from.begin() && (--other)->is(1);) ++skipped;
  for (auto other = to.begin(); other != to.end(); ++other) {
    const bool keepsFront = before.sameAs(count(to.begin(), other));
    const bool keepsBack = behind.sameAs(count(other + 1, to.end()));
    if ((own->sameAs(*other) ? keepsFront || keepsBack : keepsFront && keepsBack) && skipped-- == 0)
      return AxisPath::carried(other - to.begin());
  }
  return {};
}

Tensors reshape(const Call& call) {
  const Tensor& x = call[0];
  Ints dims = integers(op::Reshape(call).shape());
  for (int axis = 0; axis < std::ssize(dims); ++axis)
    if (dims[axis] == 0 && !op::Reshape(call).allowsZero())
      dims[axis] = x.dim(checkedAxis(axis, x.rank()));
  if (const auto rest = std::ranges::find(dims, -1); rest != dims.end()) {
    *rest = 1;
    const int64_t others = checkedElementCount(dims).value_or(0);
    require(others > 0, "the remaining size is ambiguous");
    *rest = x.size() / others;
  }
  return {withDims(x, dims)};
}

// Flatten

Shape ofFlatten(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  if (!shape.hasRank()) return Shape::ofRank(2);
  const int64_t split = op::Flatten(node).leadingAxes();
  Dims dims{1, 1};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Dim& side = dims[axis < split ? 0 : 1];
    side = side * shape[axis];
  }
  return dims;
}

Tensors flatten(const Call& call) {
  const Tensor& x = call[0];
  const int split = checkedAxis(op::Flatten(call).leadingAxes(), x.rank() + 1);
  Ints dims{1, 1};
  for (int i = 0; i < x.rank(); ++i) dims[i < split ? 0 : 1] *= x.dim(i);
  return {withDims(x, dims)};
}

// Squeeze and Unsqueeze

Shape ofSqueeze(const Node& node) {
  const Shape& shape = node.operand(0)->shape();
  const Shape numbers = unpinned(shape);
  const auto axes = node.operand(1) ? constantAxes(node.operand(1), shape.rank()) : Ints();
  if (!axes || !shape.hasRank()) return {};
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes->empty() && !numbers[axis].isConstant()) return {};
    if (axes->empty() ? !numbers[axis].is(1) : !contains(*axes, axis)) dims.push_back(shape[axis]);
  }
  return dims;
}

AxisPath squeezedAxes(const AxisQuery& query) {
  const std::optional<Ints> axes = constantAxes(query.node.operand(1), query.rank());
  return axes && !axes->empty() ? allBut(query, axes, /*keepsThem=*/false) : reshapedAxes(query);
}

Tensors squeeze(const Call& call) {
  const Tensor& x = call[0];
  const Ints axes = call.operand(1) ? checkedAxes(constantAxes(call.operand(1), x.rank())) : Ints();
  Ints dims;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (axes.empty() ? x.dim(axis) != 1 : !contains(axes, axis)) dims.push_back(x.dim(axis));
  return {withDims(x, dims)};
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

AxisPath unsqueezedAxes(const AxisQuery& query) {
  return afterInserting(query, constantAxes(query.node.operand(1), query.result.rank()));
}

Tensors unsqueeze(const Call& call) {
  Ints dims = call[0].dims();
  Ints axes =
      checkedAxes(constantAxes(&call[1], static_cast<int>(call[0].rank() + call[1].size())));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  return {withDims(call[0], dims)};
}

// Shape and Size

std::optional<Types> ofShape(const Node& node) {
  const Dim count = node.operand(0)->rank() < 0 ? Dim() : op::ShapeOf(node).axes().count;
  return Types{{DType::I64, Dims{count}}};
}

Tensors shape(const Call& call) {
  const Ints& dims = call[0].dims();
  const IndexRange axes = op::ShapeOf(call).axes();
  return {Tensor::ofInts({dims.begin() + axes.start, dims.begin() + axes.start + axes.count})};
}

std::optional<Types> ofSize(const Node& /*node*/) { return Types{{DType::I64, Shape::scalar()}}; }

Tensors size(const Call& call) { return {Tensor::fromInts(DType::I64, {}, {call[0].size()})}; }

Tensors identity(const Call& call) { return {call[0]}; }

}  // namespace

void defineReshapes(Definitions& table) {
  using enum Op;
  constexpr uint32_t kTraits = kReshape | kSelects;
  table.add({Identity},
            {kTraits, likeFirstOperand, alignedAxes, {AxisNaming::Kind::None}, identity});
  table.add({Reshape}, {kTraits, shaped<ofReshape>, reshapedAxes, {}, reshape});
  table.add({Flatten}, {kTraits, shaped<ofFlatten>, reshapedAxes, {.otherwise = 1}, flatten});
  table.add({Squeeze}, {kTraits, shaped<ofSqueeze>, squeezedAxes, kListsAxes, squeeze});
  table.add({Unsqueeze}, {kTraits, shaped<ofUnsqueeze>, unsqueezedAxes, {}, unsqueeze});
  table.add({Shape}, {.types = ofShape, .kernel = shape});
  table.add({Size}, {.types = ofSize, .kernel = size});
}

}  // namespace cellfuse::ops
