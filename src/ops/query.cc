#include "ops/query.h"

#include <algorithm>
#include <cmath>
#include "ops/traits.h"
#include "ops/views.h"

namespace cellfuse {
namespace {

std::optional<double> splatWithin(const Value* value, int depth) {
  if (!value || depth == 0) return std::nullopt;
  if (value->constant()) return value->constant()->splat();
  const Node* node = value->producer();
  if (!node) return std::nullopt;
  if (node->is(Op::ConstantOfShape)) return op::ConstantOfShape(*node).value().splat();
  if (has(node->op(), kSelects)) return splatWithin(node->operand(0), depth - 1);
  if (node->is(Op::Cast)) {
    const std::optional<double> number = splatWithin(node->operand(0), depth - 1);
    return isNumeric(value->dtype()) && (number == 0.0 || number == 1.0) ? number : std::nullopt;
  }
  if ((node->is(Op::Mul) || node->is(Op::Div)) &&
      std::isnormal(constantScalar(node->operand(1)).value_or(0)))
    return splatWithin(node->operand(0), depth - 1) == 0.0 ? std::optional(0.0) : std::nullopt;
  if (!node->is(Op::Concat)) return std::nullopt;
  const std::optional<double> first = splatWithin(node->operand(0), depth / 2);
  const auto agrees = [&](const Value* part) { return splatWithin(part, depth / 2) == first; };
  return first && std::ranges::all_of(node->operands(), agrees) ? first : std::nullopt;
}

}  // namespace

std::optional<Ints> constantInts(const Value* value) {
  if (!value) return std::nullopt;
  if (value->constant()) return constantInts(value->constant());
  const std::optional<Dims>& contents = value->contents();
  return contents && value->type().isTensor() ? Shape(*contents).constant() : std::nullopt;
}

std::optional<Ints> constantInts(const Tensor* tensor) {
  if (!tensor || (!isInteger(tensor->dtype()) && tensor->dtype() != DType::Bool))
    return std::nullopt;
  return tensor->toInts();
}

std::optional<int64_t> constantInt(const Value* value) {
  const Dim number = scalarContents(value);
  return number.isConstant() ? std::optional(number.value()) : std::nullopt;
}

Dim scalarContents(const Value* value) {
  if (!value || !value->type().isTensor()) return {};
  const std::optional<Dims>& contents = value->contents();
  return contents && contents->size() == 1 ? contents->front() : Dim();
}

std::optional<double> constantScalar(const Value* value) {
  const Tensor* tensor = value ? value->constant() : nullptr;
  return tensor && tensor->size() == 1 ? tensor->splat() : std::nullopt;
}

std::optional<double> splatOf(const Value* value) { return splatWithin(value, 16); }

bool isDeterministic(const Node& node) {
  if (node.is(Op::Foreign) || has(node.op(), kRandom)) return false;
  if (node.is(Op::Dropout)) return !op::Dropout(node).mayTrain();
  for (const auto& region : node.regions())
    for (const Node* inner = region->front(); inner; inner = inner->next())
      if (!isDeterministic(*inner)) return false;
  return true;
}

Value* beforeReshapes(Value* value) {
  while (value && value->producer() && isReshape(value->producer()->op()))
    value = value->producer()->operand(0);
  return value;
}

bool isZeroOrOne(const Value* value) {
  while (value && value->dtype() != DType::Bool) {
    const Node* node = value->producer();
    value = node && (node->is(Op::Cast) || has(node->op(), kSelects)) ? node->operand(0) : nullptr;
  }
  return value != nullptr;
}

bool haveSameShape(const Value* a, const Value* b) {
  return a && b && a->type().isTensor() && b->type().isTensor() && a->shape().sameAs(b->shape());
}

}  // namespace cellfuse
