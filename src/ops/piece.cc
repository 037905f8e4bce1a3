#include "ops/piece.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ops/query.h"
#include "ops/traits.h"
#include "ops/views.h"
#include "support/descent.h"

namespace cellfuse {
namespace {

std::optional<Piece> gathered(const Node& node) {
  const std::optional<int> axis = axisOf(node);
  const std::optional<int64_t> index = constantInt(node.operand(1));
  if (!axis || !index || node.operand(1)->rank() > 1) return std::nullopt;
  const Dim size = node.operand(0)->shape()[*axis];
  const Dim start = *index < 0 ? size + *index : *index;
  if (!start.isConstant() || start.value() < 0 || provenAtMost(size, start)) return std::nullopt;
  return Piece{node.operand(0), *axis, start.value(), 1, node.operand(1)->rank() == 1};
}

std::optional<Piece> sliced(const Node& node) {
  const op::Slice slice(node);
  Value* source = slice.x();
  const std::optional<int64_t> start = constantInt(slice.starts());
  const std::optional<int64_t> end = constantInt(slice.ends());
  const std::optional<int> axis = slice.loneAxis();
  if (!start || !end || !axis || !source->shape()[*axis].isConstant()) return std::nullopt;
  const IndexRange range = sliceRange(source->shape()[*axis].value(), *start, *end, 1);
  return Piece{source, *axis, range.start, range.count};
}

std::optional<Piece> split(const Node& node, int index) {
  const std::optional<int> axis = axisOf(node);
  if (!axis) return std::nullopt;
  Dim start = 0;
  for (int i = 0; i < index; ++i) start = start + node.result(i)->shape()[*axis];
  const Dim size = node.result(index)->shape()[*axis];
  if (!start.isConstant() || !size.isConstant()) return std::nullopt;
  return Piece{node.operand(0), *axis, start.value(), size.value()};
}

std::optional<Progression> listed(const Tensor& tensor) {
  if (tensor.size() == 0) return std::nullopt;
  const Ints numbers = tensor.toInts();
  const Dim step = numbers.size() > 1 ? Dim(numbers[1]) - numbers[0] : 1;
  for (size_t i = 1; i < numbers.size(); ++i)
    if (!(Dim(numbers[i]) - numbers[i - 1]).sameAs(step)) return std::nullopt;
  return Progression{numbers[0], step.value(), tensor.size()};
}

std::optional<Progression> scaled(std::optional<Progression> base, const Dim& factor,
                                  const Dim& offset) {
  if (!base) return std::nullopt;
  const Dim step = factor * base->step;
  const Dim start = base->start * factor + offset;
  if (!step.isConstant() || !start.isKnown()) return std::nullopt;
  return Progression{start, step.value(), base->count};
}

std::optional<Progression> combined(const Node& node) {
  const int varying = scalarContents(node.operand(1)).isKnown() ? 0 : 1;
  const Dim other = scalarContents(node.operand(1 - varying));
  if (!other.isKnown()) return std::nullopt;
  const std::optional<Progression> base = progressionOf(node.operand(varying));
  if (node.is(Op::Mul)) return scaled(base, other, 0);
  if (node.is(Op::Add)) return scaled(base, 1, other);
  return varying == 0 ? scaled(base, 1, other * -1) : scaled(base, -1, other);
}

}  // namespace

std::optional<Piece> pieceOf(const Value* value) {
  const Node* node = value->producer();
  if (!node) return std::nullopt;
  if (node->is(Op::Gather)) return gathered(*node);
  if (node->is(Op::Slice)) return sliced(*node);
  return node->is(Op::Split) ? split(*node, value->index()) : std::nullopt;
}

std::optional<Progression> progressionOf(const Value* value) {
  const Descent descent;
  if (descent.isTooFar()) return std::nullopt;
  const auto isLong = [](const Dim& size) { return !size.is(1); };
  if (value->dtype() != DType::I32 && value->dtype() != DType::I64) return std::nullopt;
  if (value->rank() < 1 || std::ranges::count_if(value->shape().dims(), isLong) > 1)
    return std::nullopt;
  if (value->constant()) return listed(*value->constant());
  const Node* node = value->producer();
  if (!node) return std::nullopt;
  if (isReshape(node->op()) || node->is(Op::Cast) || node->is(Op::Transpose))
    return progressionOf(node->operand(0));
  if (node->is(Op::Neg)) return scaled(progressionOf(node->operand(0)), -1, 0);
  if (node->is(Op::Add) || node->is(Op::Sub) || node->is(Op::Mul)) return combined(*node);
  if (node->is(Op::Range))
    return scaled(Progression{0, 1, value->shape()[0]}, scalarContents(op::Range(*node).step()),
                  scalarContents(node->operand(0)));
  const std::optional<int> axis = node->is(Op::Flip) ? axisOf(*node) : std::nullopt;
  std::optional<Progression> base = axis ? progressionOf(node->operand(0)) : std::nullopt;
  if (!base || !isLong(value->shape()[*axis])) return base;
  return scaled(base, -1, base->start * 2 + (base->count - 1) * base->step);
}

}  // namespace cellfuse
