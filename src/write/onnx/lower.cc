#include "write/onnx/lower.h"

#include <algorithm>
#include <limits>

#include "formats/onnx/schema.h"
#include "ir/indexing.h"
#include "ir/query.h"
#include "passes/composites.h"
#include "rewrite/builder.h"

namespace cellfuse::onnx_writer {
namespace {

using onnx_format::Schema;
using onnx_format::schemaOf;

constexpr int64_t kUnevenSplitSince = 18;

Value* reversed(Builder& b, Value* x, int64_t axis) {
  return b.add(Op::Slice, {x, b.ints({-1}), b.ints({std::numeric_limits<int64_t>::min()}),
                           b.ints({axis}), b.ints({-1})});
}

/// What replaces the node's first result, its others being unused; null if the node stays.
Value* expanded(Node& node, int64_t opset) {
  Builder b(node);
  const Attributes& attrs = node.attrs();
  Value* x = node.operand(0);
  if (node.is(Op::Flip)) return reversed(b, x, attrs.getInt("axis"));
  if (!isOnnx(node.op())) return nullptr;
  if (node.is(Op::Relu) && isInteger(x->dtype()))
    return b.add(Op::Max, {x, b.scalar(x->dtype(), 0)});
  if (node.is(Op::Shape) && opset < 15 && !attrs.empty())
    return b.slice(b.add(Op::Shape, {x}), 0, attrs.getInt("start"),
                   attrs.getInt("end", std::numeric_limits<int64_t>::max()));
  if (schemaOf(nameOf(node.op()), opset)) return nullptr;
  if (node.is(Op::CastLike) && node.operand(1)->dtype() != DType::Unknown)
    return b.cast(x, node.operand(1)->dtype());
  return expandComposite(b, node);
}

/// Gives a Split its sizes where the last part may be shorter, which older opsets do not allow.
void spellOutSplit(Node& split, bool sourceAllowsUneven) {
  Builder b(split);
  const int64_t axis = split.attrs().getInt("axis");
  const Dim size = split.operand(0)->shape()[axis];
  const int parts = split.resultCount();
  if (size.isConstant()) {
    if (size.value() % parts != 0) split.setOperand(1, b.ints(evenSplit(size.value(), parts)));
  } else if (sourceAllowsUneven) {
    Value* total = b.sizeOf(split.operand(0), axis);
    Value* others = b.intScalar(parts - 1);
    Values sizes(parts, b.add(Op::Div, {b.add(Op::Add, {total, others}), b.intScalar(parts)}));
    sizes.back() = b.add(Op::Sub, {total, b.add(Op::Mul, {sizes[0], others})});
    split.setOperand(1, b.shapeFrom(sizes));
  }
}

/// Whether ONNX Runtime's CPU provider has long had a kernel for `op` on an integer or bool type.
/// Nothing for an operator that is never widened.
std::optional<bool> hasKernelFor(Op op, DType dtype) {
  using enum DType;
  const bool isWide = dtype == I32 || dtype == I64;
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Abs:
    case Op::Sign:
    case Op::Greater:
    case Op::GreaterOrEqual:
    case Op::Less:
    case Op::LessOrEqual:
      return dtype != Bool;
    case Op::Where:
      return isWide || dtype == U8;
    case Op::Max:
    case Op::Min:
    case Op::Clip:
      return dtype != Bool && dtype != I16 && dtype != U16;
    case Op::Pad:
      return dtype != I16 && dtype != U16;
    case Op::ReduceMax:
    case Op::ReduceMin:
    case Op::ArgMax:
    case Op::ArgMin:
      return isWide || dtype == I8 || dtype == U8;
    case Op::MatMul:
      return isWide || dtype == U32 || dtype == U64;
    case Op::Neg:
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::CumSum:
    case Op::Einsum:
    case Op::Range:
    case Op::TopK:
      return isWide;
    case Op::Trilu:
      return isWide || dtype == Bool;
    default:
      return std::nullopt;
  }
}

/// Computes a node in the narrowest type that holds its data and has a kernel.
void widen(Node& node, int64_t opset) {
  using enum DType;
  const int data = node.is(Op::Where) ? 1 : 0;
  const DType narrow = node.operand(data) ? node.operand(data)->dtype() : Unknown;
  if ((!isInteger(narrow) && narrow != Bool) || !hasKernelFor(node.op(), narrow)) return;
  const Schema* schema = schemaOf(nameOf(node.op()), opset);
  if (!schema) return;
  const Schema::Parameter& parameter = *schema->operand(data);
  const auto works = [&](DType dtype) {
    return hasKernelFor(node.op(), dtype) == true && parameter.allows({dtype, {}});
  };
  if (works(narrow)) return;
  // Where only moves its elements, so the sign does not matter.
  if (narrow == U64 && !node.is(Op::Where)) return;
  const DType wide = narrow == Bool && works(U8) ? U8 : bitsOf(narrow) < 32 ? I32 : I64;

  Builder b(node);
  Values operands = node.operands();
  for (int i = 0; i < node.operandCount(); ++i)
    if (operands[i] && schema->operand(i)->typeVariable == parameter.typeVariable)
      operands[i] = b.cast(operands[i], wide);
  const Values results = b.addMany(node.op(), operands, node.resultCount(), node.attrs());
  for (int i = 0; i < node.resultCount(); ++i) {
    const bool widened = schema->result(i)->typeVariable == parameter.typeVariable;
    node.result(i)->replaceAllUsesWith(widened ? b.cast(results[i], narrow) : results[i]);
  }
  node.erase();
}

}  // namespace

void lowerForOpset(Graph& graph, int64_t opset) {
  const bool sourceAllowsUneven = std::ranges::any_of(graph.opsets, [](const auto& entry) {
    return entry.first.empty() && entry.second >= kUnevenSplitSince;
  });
  walk(graph.body(), [&](Node& node) {
    if (node.is(Op::Split) && !node.operand(1) && opset < kUnevenSplitSince)
      spellOutSplit(node, sourceAllowsUneven);
    if (Value* replacement = expanded(node, opset)) {
      node.result()->replaceAllUsesWith(replacement);
      node.erase();
    }
  });
  walk(graph.body(), [&](Node& node) { widen(node, opset); });
}

}  // namespace cellfuse::onnx_writer
