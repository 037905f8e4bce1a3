#include "targets/c/elements.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ops/infer/infer.h"
#include "ops/infer/wrapping.h"
#include "targets/c/sizes.h"

namespace cellfuse::c_writer {
namespace {

// The work may double with each level.
constexpr int kDeepestFormula = 10;

// The element that inference named `symbol` after, which `value` mentions.
std::optional<Element> elementNamed(const std::string& symbol, const Value* value) {
  const auto mentionsIt = [&](const Value* operand) {
    return operand && operand->contents() &&
           std::ranges::any_of(*operand->contents(), [&](const Dim& number) {
             return std::ranges::binary_search(number.symbols(), symbol);
           });
  };
  while (const Node* node = value->producer()) {
    const auto earlier = std::ranges::find_if(node->operands(), mentionsIt);
    if (earlier == node->operands().end()) break;
    value = *earlier;
  }
  const Dims& numbers = *value->contents();
  const auto found = std::ranges::find(numbers, symbol, &Dim::symbolName);
  if (found == numbers.end()) return std::nullopt;
  return Element{value, static_cast<size_t>(found - numbers.begin())};
}

Dim likelyFormula(const Element& element, int depth);

Dim likelyResult(const Element& result, int depth) {
  const Node* node = result.value->producer();
  if (!node) return {};
  const auto operand = [&](int number) { return likelyFormula(result.operand(number), depth + 1); };
  // clang-format off
  switch (node->op()) {
    case Op::Add: return operand(0) + operand(1);
    case Op::Sub: return operand(0) - operand(1);
    case Op::Mul: return operand(0) * operand(1);
    case Op::Cast: return operand(0);
    case Op::Where:
      return isFarBound(result.operand(1).contents()) ? operand(2)
           : isFarBound(result.operand(2).contents()) ? operand(1) : Dim();
    default: return {};
  }
  // clang-format on
}

Dim likelyFormula(const Element& element, int depth) {
  const Dim stated = element.contents();
  if (depth > kDeepestFormula) return stated;
  std::map<std::string, Dim> formulas;
  for (const std::string& symbol : stated.symbols()) {
    if (isMadeOfSizes(Dim::symbol(symbol))) continue;
    const std::optional<Element> named = elementNamed(symbol, element.value);
    const Dim formula = named ? likelyResult(*named, depth) : Dim();
    // Sizes that a large factor scales are a hash, which is meant to wrap around.
    if (!formula.isKnown() ||
        (isMadeOfSizes(formula) && shapes::mayWrap(formula, named->value->dtype())))
      continue;
    formulas[named->contents().str()] = formula;
  }
  return substituted(stated, formulas, OtherSymbols::Stay);
}

}  // namespace

Dim Element::contents() const {
  return value && value->contents() && index < value->contents()->size()
             ? (*value->contents())[index]
             : Dim();
}

Element Element::operand(int number) const {
  const Value* source = value->producer()->operand(number);
  const Dim count = source ? source->shape().elementCount() : Dim();
  if (count.is(1)) return {source, 0};
  return {count.sameAs(value->shape().elementCount()) ? source : nullptr, index};
}

Element Element::origin() const {
  const std::optional<std::string> symbol = contents().symbolName();
  return symbol ? elementNamed(*symbol, value).value_or(*this) : *this;
}

bool isFarBound(const Dim& bound) {
  return provenAtMost(kFarIndex, bound) || provenAtMost(bound, -kFarIndex);
}

Dim likelyFormulaOf(const Element& element) { return likelyFormula(element, 0); }

}  // namespace cellfuse::c_writer
