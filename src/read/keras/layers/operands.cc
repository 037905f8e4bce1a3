#include "read/keras/layers/operands.h"

#include <algorithm>
#include <cmath>

namespace cellfuse::keras {
namespace {

using enum Config::Kind;

/// Nested lists of numbers.
struct Literal {
  Ints dims;
  std::vector<double> numbers;
  DType dtype = DType::Bool;

  void add(const Config& value, size_t depth) {
    if (!value.is(List)) {
      if (depth != dims.size()) malformed("a constant is ragged");
      numbers.push_back(value.real());
      if (value.is(Bool) || dtype == DType::F32) return;
      // As in TensorFlow, one integer that needs 64 bits gives them to all.
      const bool isWide =
          dtype == DType::I64 || numbers.back() < INT32_MIN || numbers.back() > INT32_MAX;
      dtype = !value.is(Integer) ? DType::F32 : isWide ? DType::I64 : DType::I32;
      return;
    }
    if (depth == dims.size() && numbers.empty()) dims.push_back(std::ssize(value.items()));
    if (depth >= dims.size() || dims[depth] != std::ssize(value.items()))
      malformed("a constant is ragged");
    for (const Config& item : value.items()) add(item, depth + 1);
  }
};

Tensor tensorOf(const Config& constant, std::optional<DType> dtype = std::nullopt) {
  const bool isArray = constant.has("config");
  Literal literal;
  literal.add(constant.unwrapped(), 0);
  if (isArray && !dtype) dtype = dtypeNamedInKeras(constant["config"].at("dtype").text());
  if (!isNumeric(dtype.value_or(literal.dtype))) unsupported("a constant is not of numbers");
  return Tensor::fromDoubles(dtype.value_or(literal.dtype), literal.dims, literal.numbers);
}

// A configuration's numbers are read as doubles. The limits of int64 survive that by saturating.
Value* exactly(Builder& b, const Tensor& constant) {
  for (int64_t i = 0; i < constant.size() && constant.dtype() == DType::I64; ++i)
    if (const double size = std::abs(constant.doubleAt(i)); size >= 0x1p53 && size < 0x1p63)
      unsupported("a constant is an integer of more than 53 bits");
  return b.constant(constant);
}

int kindOf(DType dtype) { return isFloat(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

}  // namespace

Value* valueOf(Builder& b, const Argument& argument) {
  if (argument.isAbsent()) malformed("an operand is missing");
  return argument.isTensor() ? argument.tensor.value : exactly(b, tensorOf(argument.config()));
}

Value* operandOf(Call& call, size_t position, Names names) {
  return valueOf(call.b, call.argument(position, names));
}

KerasTensor maskedOperandOf(Call& call) {
  const Argument& first = call.argument(0, {"x"});
  return first.isTensor() ? first.tensor : KerasTensor{operandOf(call, 0)};
}

KerasTensor castTo(Builder& b, const KerasTensor& x, DType dtype) {
  return x.dtypeInKeras() == dtype ? x : KerasTensor{b.cast(x.value, dtype)};
}

Values promoted(Builder& b, const std::vector<const Argument*>& arguments) {
  if (arguments.empty()) malformed("it has no operands");
  // The higher kind wins; within a kind a tensor wins over a constant, and then the wider.
  std::tuple<int, bool, int, DType> best{-1, false, 0, DType::Unknown};
  for (const Argument* argument : arguments) {
    if (argument->isAbsent()) malformed("an operand is missing");
    const DType dtype = argument->isTensor() ? argument->tensor.value->dtype()
                                             : tensorOf(argument->config()).dtype();
    if (!isNumeric(dtype)) unsupported("it works on {}", nameOf(dtype));
    const int bits = argument->isTensor() ? bitsOf(dtype) : -bitsOf(dtype);
    best = std::max(best, {kindOf(dtype), argument->isTensor(), bits, dtype});
  }
  DType common = std::get<DType>(best);
  if (common == DType::F64 && !std::get<bool>(best)) common = DType::F32;
  Values values;
  for (const Argument* argument : arguments)
    values.push_back(argument->isTensor() ? b.cast(argument->tensor.value, common)
                                          : exactly(b, tensorOf(argument->config(), common)));
  return values;
}

const Config& optionOf(const Call& call, Names names) {
  const Argument& keyword = call.argument(Call::kKeywordOnly, names);
  if (keyword.isAbsent())
    for (const std::string_view name : names)
      // Keras 2 records the layer's own dtype there.
      if (call.since(3) && call.config.has(name)) return call.config[name];
  return keyword.config();
}

Value* sizesOf(Call& call, Names names, size_t position) {
  Builder& b = call.b;
  const Argument& keyword = call.argument(position, names);
  if (keyword.flattened().empty()) {
    const Config& sizes = keyword.isAbsent() ? optionOf(call, names) : keyword.config();
    return b.ints(sizes.unwrapped().integers());
  }
  if (keyword.isTensor()) return b.cast(keyword.tensor.value, DType::I64);
  Values sizes;
  for (const Argument& item : keyword.items) sizes.push_back(b.cast(valueOf(b, item), DType::I64));
  return b.shapeFrom(sizes);
}

}  // namespace cellfuse::keras
