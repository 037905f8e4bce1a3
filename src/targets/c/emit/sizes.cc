// What the emitter knows of sizes, and how it checks them.

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/indexing.h"
#include "ops/infer/wrapping.h"
#include "ops/query.h"
#include "ops/views.h"
#include "support/limits.h"
#include "targets/c/emit/emitter.h"

namespace cellfuse::c_writer {
namespace {

// Longer formulas get a name.
constexpr size_t kLongestSizeText = 48;
// Above this, float32 skips whole numbers.
constexpr int64_t kLargestExactFloat = int64_t{1} << 24;

bool isShort(const Dim& number) {
  return number.isKnown() && number.str().size() <= kLongestSizeText;
}

Dim choice(const Dims& x) { return x[2] + x[0] * (x[1] - x[2]); }

// The others give nothing larger than their operands.
bool canLeaveRange(Op op) {
  return op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Neg || op == Op::Cast;
}

// Inference gives up on these where a number may be negative, a comparison may go either way, or a
// formula grows too long.
Dim evaluated(const Node& node, const Dims& x) {
  const auto differs = [](const Dim& a, const Dim& b) { return isLess(a, b) + isLess(b, a); };
  const bool dividesByNumber = x.size() == 2 && x[1].isConstant() && x[1].value() > 0;
  const auto quotient = [&] {
    return floorDiv(maxOf(x[0], 0), x[1]) - floorDiv(maxOf(0 - x[0], 0), x[1]);
  };
  const DType dtype = node.result()->dtype();
  // clang-format off
  switch (node.op()) {
    case Op::Add: return x[0] + x[1];
    case Op::Sub: return x[0] - x[1];
    case Op::Mul: return x[0] * x[1];
    case Op::Neg: return 0 - x[0];
    case Op::Max: return maxOf(x[0], x[1]);
    case Op::Min: return minOf(x[0], x[1]);
    case Op::Div: return dividesByNumber ? quotient() : Dim();
    case Op::Mod: return dividesByNumber ? x[0] - floorDiv(x[0], x[1]) * x[1] : Dim();
    case Op::Less: return isLess(x[0], x[1]);
    case Op::Greater: return isLess(x[1], x[0]);
    case Op::LessOrEqual: return 1 - isLess(x[1], x[0]);
    case Op::GreaterOrEqual: return 1 - isLess(x[0], x[1]);
    case Op::Equal: return 1 - differs(x[0], x[1]);
    case Op::Not: return 1 - x[0];
    case Op::And: return minOf(x[0], x[1]);
    case Op::Or: return maxOf(x[0], x[1]);
    case Op::Where: return choice(x);
    case Op::Cast: return dtype == DType::Bool ? differs(x[0], 0) : x[0];
    default: return {};
  }
  // clang-format on
}

}  // namespace

void Emitter::define(const Dim& theirs, const Dim& ours) {
  if (!theirs.isKnown() || !ours.isKnown()) return;
  const Dim before = translate(theirs);
  const bool isBetter = !isShort(before) && isShort(ours) && !sizes().dynamicOriginOf(ours);
  if (!before.isKnown() || isBetter) meanings_[theirs.str()] = ours;
}

Dim Emitter::numberOf(const Element& element) {
  const auto& [value, index] = element;
  if (!value) return {};
  if (const Tensor* tensor = value->constant(); tensor && !isFloat(tensor->dtype()))
    return std::cmp_less(index, tensor->size()) ? tensor->intAt(static_cast<int64_t>(index))
                                                : Dim();
  if (const auto found = numbers_.find(value); found != numbers_.end())
    return index < found->second.size() ? found->second[index] : Dim();
  // A size that was made a float, as the limit of a Range may be.
  if (const Node* cast = value->producer(Op::Cast); cast && value->dtype() == DType::F32) {
    const Dim whole = numberOf({cast->operand(0), index});
    if (!whole.isKnown() || provenAtMost(kLargestExactFloat + 1, maxOf(whole, 0 - whole)))
      return {};
    requireAtMost(whole, kLargestExactFloat);
    requireAtMost(-kLargestExactFloat, whole);
    return whole;
  }
  if (const std::optional<double> real = constantScalar(value);
      real && std::abs(*real) < kLargestExactFloat && *real == std::floor(*real))
    return static_cast<int64_t>(*real);
  const Dim theirs = element.contents();
  const Dim ours = translate(theirs);
  // Inference follows sums as if they did not wrap around.
  const bool mayWrap = ours.isKnown() && shapes::mayWrap(theirs, value->dtype()) &&
                       sizes().mayWrap(ours, value->dtype());
  return mayWrap ? Dim() : ours;
}

std::optional<Dims> Emitter::numbersOf(const Value* value) {
  const Dim count = value->shape().elementCount();
  if (!count.isConstant()) return std::nullopt;
  Dims numbers;
  while (std::ssize(numbers) < count.value())
    if (!numbers.emplace_back(numberOf({value, numbers.size()})).isKnown()) return std::nullopt;
  return numbers;
}

Dim Emitter::likelyNumberOf(const Element& element) const {
  return substituted(likelyFormulaOf(element), meanings_, OtherSymbols::Stay);
}

Dim Emitter::limitOf(const Value* count) {
  if (!count) return {};
  if (const Dim number = numberOf({count, 0}); number.isKnown())
    return provenAtMost(kFarIndex, number) ? Dim() : maxOf(number, 0);
  const Node* producer = count->producer();
  if (!producer ||
      (!producer->is(Op::Min) && !producer->is(Op::Cast) && !isReshape(producer->op())))
    return {};
  const Dim first = limitOf(producer->operand(0));
  return first.isKnown() || !producer->is(Op::Min) ? first : limitOf(producer->operand(1));
}

void Emitter::followNumbers(const Node& node) {
  if (!isElementwise(node.op()) && !isReshape(node.op())) return;
  const Value* result = node.result();
  const DType dtype = result->dtype();
  const bool isFollowed = dtype == DType::I64 || dtype == DType::I32 || dtype == DType::Bool;
  if (!result->contents() || !isFollowed) return;
  const auto follow = [&](const Element& element) -> Dim {
    if (isReshape(node.op())) return numberOf({node.operand(0), element.index});
    Dims operands;
    for (int k = 0; k < node.operandCount(); ++k)
      if (!operands.emplace_back(numberOf(element.operand(k))).isKnown()) return {};
    const Dim number = computed(operands, [&](const Dims& x) { return evaluated(node, x); });
    const bool mayWrap =
        canLeaveRange(node.op()) && number.isKnown() && sizes().mayWrap(number, dtype);
    return mayWrap ? Dim() : number;
  };
  Dims numbers;
  bool isNew = false;
  for (size_t i = 0; i < result->contents()->size(); ++i) {
    if (numbers.emplace_back(numberOf({result, i})).isKnown()) continue;
    numbers[i] = follow({result, i});
    define((*result->contents())[i], numbers[i]);
    isNew |= numbers[i].isKnown();
  }
  if (isNew) numbers_[result] = numbers;
}

void Emitter::refuseForSizes() const {
  Refusal refusal = refuse(Reason::UnsupportedFeature, loc_,
                           "the size of its result depends on the data, and a C result plans all "
                           "its memory from the sizes of the inputs");
  if (!program_.sizes.parameters().empty())
    refusal.advise("if it depends only on open sizes, fix those with --shape");
  refusal.advise("if an input holds a size, give its value with --set");
  throw Refused(std::move(refusal).advise("or write an .onnx file instead"));
}

Dims Emitter::requireNumbers(const Value* value) {
  const std::optional<Dims> numbers = numbersOf(value);
  if (!numbers) refuseForSizes();
  return *numbers;
}

Dims Emitter::requireSizes(const Value* value) {
  Dims sizes;
  for (const Dim& size : value->shape().dims()) sizes.push_back(checkedSize(translate(size)));
  return sizes;
}

Dim Emitter::checkedSize(const Dim& size) {
  if (!size.isKnown()) refuseForSizes();
  requireAtMost(0, size);
  // The check has failed, in a branch that then must not be taken.
  if (size.isConstant()) return maxOf(size, 0);
  return isShort(size) ? size : namedSize(size);
}

Dim Emitter::namedSize(const Dim& size) {
  const bool stays =
      !size.isKnown() || size.isConstant() || size.symbolName() || sizes().dynamicOriginOf(size);
  return stays ? size : sizes().addDerived(size);
}

Dim Emitter::named(const Dim& number) {
  if (!number.isKnown() || sizes().dynamicOriginOf(number)) return number;
  if (provenAtMost(0, number)) return namedSize(number);
  if (provenAtMost(number, 0)) return number.isConstant() ? number : 0 - namedSize(0 - number);
  return namedSize(number) - namedSize(0 - number);
}

Dim Emitter::shortened(const Dim& number) { return isShort(number) ? number : named(number); }

Dim Emitter::keptShort(const Dim& size, const Dim& limit) {
  if (size.str().size() <= 2 * kLongestSizeText || !sizes().dependsOnData(size)) return size;
  const Dim variable = sizes().addVariable(limit, loc_);
  add(Step::Kind::Control, fmt::format("{} = {};", text(variable), text(size)));
  return variable;
}

Dim Emitter::computed(Dims operands, const std::function<Dim(const Dims&)>& formula) {
  if (Dim direct = formula(operands); direct.isKnown()) return direct;
  for (Dim& operand : operands) operand = shortened(operand);
  if (Dim shorter = formula(operands); shorter.isKnown()) return shorter;
  // Nothing is gained if there is no formula even for numbers.
  if (!formula(Dims(operands.size(), 1)).isKnown()) return {};
  for (Dim& operand : operands) operand = named(operand);
  return formula(operands);
}

Dim Emitter::chosen(const Dim& flag, const Dim& yes, const Dim& no) {
  if (!flag.isKnown() || !yes.isKnown() || !no.isKnown()) return {};
  return computed({flag, yes, no}, choice);
}

Dims Emitter::withShortProduct(Dims list) {
  for (Dim& size : list)
    if (!isShort(size)) size = namedSize(size);
  const Dim count = Shape(list).elementCount();
  if (count.isKnown() && count.str().size() <= 2 * kLongestSizeText) return list;
  for (Dim& size : list) size = namedSize(size);
  return list;
}

void Emitter::requireEqual(const Dim& a, const Dim& b) {
  if (!a.sameAs(b)) require(fmt::format("{} != {}", text(a), text(b)), {a, b});
}

void Emitter::requireAtMost(const Dim& a, const Dim& b) {
  if (!provenAtMost(a, b)) require(fmt::format("{} > {}", text(a), text(b)), {a, b});
}

// `fault` is the condition under which the model cannot run.
void Emitter::require(const std::string& fault, const Dims& involved) {
  if (!checked_.insert(fault).second) return;
  const auto isDynamic = [&](const Dim& size) { return sizes().dynamicOriginOf(size).has_value(); };
  if (depth_ > 0 || std::ranges::any_of(involved, isDynamic)) {
    add(Step::Kind::Control,
        fmt::format("if ({}) {{\n  m->error |= CF_BAD_SIZES;\n  return;\n}}", fault));
  } else if (std::ranges::all_of(involved, &Dim::isConstant)) {
    throw Refused(
        refuse(Reason::MalformedModel, loc_, "its sizes do not fit each other: {}", fault));
  } else {
    sizes().preamble.push_back(fmt::format("if ({}) return false;", fault));
  }
}

Array Emitter::withSize(const Array& x, int axis, const Dim& size) {
  requireEqual(x.sizes()[axis], size);
  return x.sliced(axis, 0, size);
}

Dim Emitter::readSize(const Array& number, const Dim& limit) {
  const Array atLeastZero =
      apply(Op::Max, {cast(reshape(number, {}), DType::I64), Array::number(0)});
  const Array value = stored(apply(Op::Min, {atLeastZero, Array::number(limit)}));
  const Dim size = sizes().addVariable(limit, loc_);
  add(Step::Kind::Control, fmt::format("{} = (cf_size)*({});", text(size), address(value)),
      {value});
  return size;
}

}  // namespace cellfuse::c_writer
