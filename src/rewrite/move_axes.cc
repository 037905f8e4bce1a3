#include "rewrite/move_axes.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse {
namespace {

bool moveList(Builder& b, const Node& node, Value*& list, const Ints& moved) {
  std::optional<Ints> axes = node.is(Op::Slice)       ? op::Slice(node).axes()
                             : isReduction(node.op()) ? op::Reduce(node).axes()
                                                      : constantAxes(list, node.operand(0)->rank());
  if (!axes || axes->empty()) return false;
  for (int64_t& axis : *axes) axis = moved[axis];
  const DType dtype = node.is(Op::Slice) ? op::Slice(node).starts()->dtype() : DType::I64;
  list = b.constant(
      Tensor::fromInts(dtype, list && list->rank() == 0 ? Ints() : Ints{std::ssize(*axes)}, *axes));
  return true;
}

bool moveEntries(Builder& b, const Node& node, Value*& entries, const Ints& moved, int rank) {
  const int64_t count = std::ssize(moved) * (node.is(Op::Pad) ? 2 : 1);
  if (!entries->shape()[0].is(count) || moved.empty()) return false;
  Ints order(count / moved.size() * rank, count);
  for (int64_t i = 0; i < count; ++i) order[i / moved.size() * rank + moved[i % moved.size()]] = i;
  if (rank > std::ssize(moved))
    entries = b.concat({entries, b.ints({axisNamingOf(node.op()).otherwise})}, 0);
  entries = b.add(Op::Gather, {entries, b.ints(order)});
  return true;
}

}  // namespace

Values withAxesMoved(Builder& b, const Node& node, Values operands, const Ints& moved, int rank) {
  using enum AxisNaming::Kind;
  AxisNaming naming = axisNamingOf(node.op());
  if (node.is(Op::Pad) && op::Pad(node).axisList()) naming = {List, 3};
  Attributes attrs = node.attrs();
  if (naming.kind == Fixed) return {};
  if (naming.kind == Attribute || naming.kind == Trailing) {
    const std::optional<int> axis = axisOf(node);
    if (!axis) return {};
    const Ints trailing(moved.begin() + *axis, moved.end());
    if (naming.kind == Trailing &&
        trailing != countingFrom(rank - std::ssize(trailing), std::ssize(trailing)))
      return {};
    attrs.set("axis", moved[*axis]);
  } else if (naming.kind != None) {
    operands.resize(std::max<size_t>(operands.size(), naming.operand + 1));
    Value*& parameter = operands[naming.operand];
    if (!(naming.kind == List ? moveList(b, node, parameter, moved)
                              : moveEntries(b, node, parameter, moved, rank)))
      return {};
  }
  return b.addMany(node.op(), operands, node.resultCount(), attrs);
}

Values sinkTranspose(Builder& b, const Node& node, const Values& operands, const Ints& perm) {
  Ints places = perm;
  // The axes that the operator does not drop keep their order among each other.
  if (node.result()->rank() != std::ssize(perm)) {
    places.clear();
    for (int axis = 0; axis < std::ssize(perm); ++axis)
      if (pathOf(node.result(), 0, axis).to != AxisPath::kNowhere) places.push_back(perm[axis]);
    if (node.result()->rank() != std::ssize(places)) return {};
  }
  Values results = withAxesMoved(b, node, operands, perm, static_cast<int>(perm.size()));
  for (Value*& result : results) result = b.transpose(result, ranksOf(places));
  return results;
}

Ints ranksOf(const Ints& keys) {
  Ints order = countingFrom(0, std::ssize(keys));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return keys[i]; });
  return inversePermutation(order);
}

}  // namespace cellfuse
