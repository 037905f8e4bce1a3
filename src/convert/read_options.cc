#include "convert/read_options.h"

#include <algorithm>

namespace cellfuse {
namespace {

Result<Dim> dimOf(const Size& size, const std::string& input) {
  if (const auto* number = std::get_if<int64_t>(&size)) {
    if (*number < 0) return refuse(Reason::Usage, input, "a size cannot be {}", *number);
    return Dim(*number);
  }
  const auto* name = std::get_if<std::string>(&size);
  return name && !name->empty() && !name->starts_with('?') ? Dim::symbol(*name) : Dim();
}

Result<Tensor> numbersOf(const ValueOption& value) {
  if (checkedElementCount(value.sizes) != std::ssize(value.elements))
    return refuse(Reason::Usage, value.input, "a value of the shape {} cannot have {} elements",
                  Shape::of(value.sizes).str(), value.elements.size());
  const bool isWhole = std::ranges::all_of(
      value.elements, [](const Number& number) { return std::holds_alternative<int64_t>(number); });
  Tensor numbers = Tensor::uninitialized(isWhole ? DType::I64 : DType::F64, value.sizes);
  for (int64_t i = 0; i < numbers.size(); ++i) {
    if (const auto* whole = std::get_if<int64_t>(&value.elements[i])) {
      numbers.setInt(i, *whole);
    } else {
      numbers.setDouble(i, std::get<double>(value.elements[i]));
    }
  }
  return numbers;
}

}  // namespace

Result<ReadOptions> readOptionsFor(const Options& options, const targets::Abilities& abilities) {
  ReadOptions read;
  read.inputs = options.inputs;
  read.outputs = options.outputs;
  read.strict = options.strict;
  // Samples give a quantised source new ranges.
  read.dequantize = options.dequantize || !options.calibration.empty();
  read.resetState = options.resetState;
  read.tags = options.tags;
  read.signature = options.signature;
  read.useDefault = options.useDefault;
  read.ignoreDefault = options.ignoreDefault;
  read.ordersInputsAsDeclared = abilities.ordersInputsAsDeclared;
  for (const ShapeOption& shape : options.shapes) {
    Dims dims;
    for (const Size& size : shape.sizes) {
      CF_ASSIGN(dims.emplace_back(), dimOf(size, shape.input));
    }
    read.shapes.push_back({shape.input, std::move(dims)});
  }
  for (const ValueOption& value : options.values) {
    CF_ASSIGN(Tensor numbers, numbersOf(value));
    read.values.push_back({value.input, std::move(numbers)});
    // A cut need not list what is set.
    if (!read.inputs.empty() && std::ranges::count(read.inputs, value.input) == 0)
      read.inputs.push_back(value.input);
  }
  return read;
}

}  // namespace cellfuse
