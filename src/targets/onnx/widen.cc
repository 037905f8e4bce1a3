#include <algorithm>

#include "ops/views.h"
#include "rewrite/builder.h"
#include "targets/onnx/kernels.h"

namespace cellfuse::onnx_writer {
namespace {

using onnx_format::Schema;
using DTypes = std::vector<DType>;

bool isOneOf(Op op, std::initializer_list<Op> ops) { return std::ranges::count(ops, op) > 0; }

// The operator moves or compares elements, so a float that holds an integer exactly will do.
bool onlySelects(Op op) {
  return isOneOf(op, {Op::DepthToSpace, Op::SpaceToDepth, Op::MaxPool, Op::OneHot, Op::Col2Im});
}

// The bits of its result are the same for signed and unsigned operands.
bool ignoresSign(Op op) {
  return isOneOf(op, {Op::Where, Op::Trilu, Op::NonZero, Op::CumSum, Op::Einsum, Op::ReduceSum,
                      Op::ReduceProd});
}

/// What may stand for `dtype` in `op`, the cheapest first.
DTypes standInsFor(DType dtype, Op op) {
  using enum DType;
  if (isOneOf(op, {Op::Cast, Op::CastLike, Op::BitCast})) return {};
  if (dtype == F16 || dtype == BF16) return {F32};
  // There, an integer type sets the range.
  if (isOneOf(op, {Op::QuantizeLinear, Op::DynamicQuantizeLinear, Op::QLinearConv,
                   Op::QLinearMatMul, Op::BitShift}))
    return {};
  if (dtype == U64) return ignoresSign(op) ? DTypes{I64} : DTypes{};
  if ((!isInteger(dtype) && dtype != Bool) || dtype == I64) return {};
  DTypes types = dtype == Bool        ? DTypes{U8, I32, I64}
                 : bitsOf(dtype) < 32 ? DTypes{I32, I64}
                                      : DTypes{I64};
  if (onlySelects(op)) types.push_back(bitsOf(dtype) < 32 ? F32 : F64);
  return types;
}

// Only recent releases have these kernels.
bool isRecentKernel(Op op, DType dtype) {
  if (op == Op::Where) return dtype == DType::I8 || dtype == DType::U32;
  return isOneOf(op, {Op::TopK, Op::Neg}) && isInteger(dtype) && bitsOf(dtype) < 32;
}

bool works(const Node& node, const Schema& schema, int64_t opset, const Bindings& bindings) {
  const auto isAllowed = [&](const Schema::Parameter& parameter) {
    const auto found = bindings.find(parameter.typeVariable);
    return found == bindings.end() ||
           (parameter.allows({found->second, {}}) && !isRecentKernel(node.op(), found->second));
  };
  return std::ranges::all_of(schema.operands, isAllowed) &&
         std::ranges::all_of(schema.results, isAllowed) && hasKernel(node, opset, bindings);
}

/// Every way to keep or widen each of the types.
std::vector<Bindings> choicesFor(const Bindings& own, Op op) {
  std::vector<Bindings> choices{own};
  for (const auto& [variable, dtype] : own) {
    const size_t count = choices.size();
    for (const DType wide : standInsFor(dtype, op))
      for (size_t i = 0; i < count; ++i)
        choices.emplace_back(Bindings(choices[i]))[variable] = wide;
  }
  return choices;
}

// Over no elements these give the end of the type's range, which a cast would wrap around.
Value* withinRangeOf(Builder& b, Op op, Value* result, DType narrow) {
  using enum DType;
  if (!isOneOf(op, {Op::ReduceMax, Op::ReduceMin}) || isFloat(narrow)) return result;
  const bool isSigned = narrow == I8 || narrow == I16 || narrow == I32;
  const int64_t highest =
      narrow == Bool ? 1 : (int64_t{1} << (bitsOf(narrow) - (isSigned ? 1 : 0))) - 1;
  const int64_t bound = op == Op::ReduceMin ? highest : isSigned ? -highest - 1 : 0;
  return b.add(op == Op::ReduceMin ? Op::Min : Op::Max,
               {result, b.constant(Tensor::fromInts(result->dtype(), {}, {bound}))});
}

void computeIn(Node& node, const Schema& schema, const Bindings& wide) {
  const auto typeOf = [&](const Schema::Parameter* parameter, const Value* value) {
    const auto found = parameter ? wide.find(parameter->typeVariable) : wide.end();
    return found == wide.end() ? value->dtype() : found->second;
  };
  Builder b(node);
  Values operands = node.operands();
  for (int i = 0; i < node.operandCount(); ++i)
    if (operands[i]) operands[i] = b.cast(operands[i], typeOf(schema.operand(i), operands[i]));
  Attributes attrs = node.attrs();
  const DType first = typeOf(schema.result(0), node.result());
  for (const char* name : {"dtype", "output_datatype", "output_dtype"})
    if (schema.attribute(name)) attrs.set(name, static_cast<int64_t>(first));
  if (node.is(Op::ConstantOfShape))
    attrs.set("value", op::ConstantOfShape(node).value().cast(first));

  const Values results = b.addMany(node.op(), operands, node.resultCount(), attrs);
  for (Value* old : node.results()) {
    if (!old->isUsed()) continue;
    Value* result = withinRangeOf(b, node.op(), results[old->index()], old->dtype());
    result = b.cast(result, old->dtype());
    if (!result->constant()) result->setType(old->type());
    old->replaceAllUsesWith(result);
  }
  node.erase();
}

// Casts cannot go around sequences or bodies.
bool isPlain(const Node& node) {
  const auto isTensor = [](const Value* value) { return !value || value->type().isTensor(); };
  return isOnnx(node.op()) && node.regions().empty() &&
         std::ranges::all_of(node.operands(), isTensor) &&
         std::ranges::all_of(node.results(), isTensor);
}

}  // namespace

bool runsAsItIs(const Node& node, int64_t opset) {
  const Schema* schema = onnx_format::schemaOf(nameOf(node.op()), opset);
  return schema && works(node, *schema, opset, bindingsOf(node, *schema));
}

bool widen(Node& node, int64_t opset) {
  const Schema* schema = isPlain(node) ? onnx_format::schemaOf(nameOf(node.op()), opset) : nullptr;
  if (!schema) return false;
  for (const Bindings& choice : choicesFor(bindingsOf(node, *schema), node.op())) {
    if (!works(node, *schema, opset, choice)) continue;
    computeIn(node, *schema, choice);
    return true;
  }
  return false;
}

}  // namespace cellfuse::onnx_writer
