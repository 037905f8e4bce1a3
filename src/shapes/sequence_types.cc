#include "ir/query.h"
#include "shapes/rules.h"

namespace cellfuse::shapes {
namespace {

Type sequenceOf(DType dtype, Shape shape) {
  return {dtype, std::move(shape), Type::Kind::Sequence};
}

Type blank(const Node& node, Shape declared) {
  const auto dtype = static_cast<DType>(node.attrs().getInt("dtype", 1));
  return {dtype, std::move(declared), Type::Kind::Sequence, true};
}

Shape declaredShape(const Value* sizes) {
  if (!sizes || sizes->rank() != 1 || !sizes->contents()) return {};
  Dims dims = *sizes->contents();
  for (Dim& dim : dims)
    if (!provenAtMost(0, dim)) dim = {};
  return dims;
}

Type afterWrite(const Value* list, const Value* element) {
  return join(list->type(), sequenceOf(element->dtype(), element->shape()));
}

Type joined(const Value* list, int64_t axis, bool addsAxis) {
  const int rank = list->rank() < 0 ? -1 : list->rank() + (addsAxis ? 1 : 0);
  const std::optional<int> index = normalizeAxis(axis, rank);
  if (!index) return {list->dtype()};
  Dims dims = list->shape().dims();
  if (addsAxis) dims.insert(dims.begin() + *index, 1);
  dims[*index] = dims[*index] * lengthOf(list);
  return {list->dtype(), dims};
}

Type pieces(const Value* x, int64_t axis, const Dim& size, bool keepsAxis) {
  const std::optional<int> index = normalizeAxis(axis, x->rank());
  if (!index) return sequenceOf(x->dtype(), {});
  Dims dims = x->shape().dims();
  dims[*index] = size;
  if (!keepsAxis) dims.erase(dims.begin() + *index);
  return sequenceOf(x->dtype(), dims);
}

Type ofSplitToSequence(const Node& node) {
  const Value* x = node.operand(0);
  const int64_t axis = node.attrs().getInt("axis");
  const bool keepsAxis = node.attrs().getInt("keepdims", 1) != 0;
  if (splitsIntoSlices(node)) return pieces(x, axis, 1, keepsAxis);
  // A size that is computed may turn out to be 1.
  const bool mayDropAxis =
      !keepsAxis && node.operand(1)->rank() < 1 && !constantInt(node.operand(1));
  return mayDropAxis ? sequenceOf(x->dtype(), {}) : pieces(x, axis, {}, true);
}

}  // namespace

std::optional<Types> sequenceTypes(const Node& node) {
  const Attributes& attrs = node.attrs();
  const Value* first = node.operand(0);
  if (node.is(Op::SequenceEmpty)) return Types{blank(node, {})};
  if (!first) return std::nullopt;
  switch (node.op()) {
    case Op::ListNew:
      return Types{blank(node, declaredShape(node.operand(1)))};
    case Op::ListFromTensor:
      return Types{pieces(first, 0, 1, false)};
    case Op::SplitToSequence:
      return Types{ofSplitToSequence(node)};
    case Op::SequenceConstruct: {
      Type type = sequenceOf(first->dtype(), first->shape());
      for (const Value* element : node.operands())
        type = join(type, sequenceOf(element->dtype(), element->shape()));
      return Types{type};
    }
    case Op::ListSet:
      return Types{afterWrite(first, node.operand(2))};
    case Op::SequenceInsert:
      return Types{afterWrite(first, node.operand(1))};
    case Op::SequenceErase:
      return Types{first->type()};
    case Op::ListGet:
    case Op::SequenceAt:
      return Types{{first->dtype(), first->shape()}};
    case Op::ListLength:
    case Op::SequenceLength:
      return Types{{DType::I64, Shape::scalar()}};
    case Op::ListStack:
      return Types{joined(first, 0, true)};
    case Op::ConcatFromSequence:
      return Types{joined(first, attrs.getInt("axis"), attrs.getInt("new_axis") != 0)};
    default:
      return std::nullopt;
  }
}

}  // namespace cellfuse::shapes
