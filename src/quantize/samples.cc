#include "quantize/samples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace cellfuse::calibration {
namespace {

std::string_view withoutIndex(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

// NAME for NAME/7, which is one of several arrays of an input.
std::string_view withoutPart(std::string_view name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool isPart = last < name.size() - 1 && name[last] == '/';
  return isPart ? name.substr(0, last) : name;
}

// Nothing if the array is for no input. numpy.savez calls its nameless arrays arr_0, arr_1, ...
std::optional<size_t> inletOf(const Array& array, const std::vector<Inlet>& inlets) {
  if (array.name.empty()) return 0;
  for (const std::string_view name : {std::string_view(array.name), withoutPart(array.name)}) {
    for (size_t i = 0; i < inlets.size(); ++i)
      for (const std::string& own : inlets[i].names)
        if (withoutIndex(own) == withoutIndex(name)) return i;
    for (size_t i = 0; i < inlets.size(); ++i)
      if (name == fmt::format("arr_{}", i)) return i;
  }
  return std::nullopt;
}

Refusal missingArray(const Inlet& inlet, const std::vector<Array>& arrays) {
  const std::string& name = inlet.names.front();
  Refusal refusal =
      refuse(Reason::Calibration, name, "the calibration has no samples for this input");
  if (arrays.size() == 1 && arrays[0].name.empty())
    return std::move(refusal).note("a model with several inputs needs an .npz file");
  constexpr size_t kMostListed = 12;
  Strings names;
  for (const Array& array : arrays) {
    const std::string quoted = fmt::format("'{}'", withoutPart(array.name));
    if (names.size() < kMostListed && std::ranges::count(names, quoted) == 0)
      names.push_back(quoted);
  }
  return std::move(refusal)
      .note(names.empty() ? "it has no arrays"
                          : fmt::format("its arrays are {}", fmt::join(names, ", ")))
      .note(fmt::format("name the array '{}'", name));
}

Dims sizesToFit(const Inlet& inlet) {
  Dims sizes = inlet.type.shape.dims();
  if (inlet.timeAxis) sizes[*inlet.timeAxis] = Dim();
  return sizes;
}

// The shape of one sample in an array of these `dims`. The array has an axis for the samples, which
// may take the place of the batch axis.
std::optional<Ints> sampleDimsOf(const Ints& dims, const Inlet& inlet) {
  if (dims.empty()) return std::nullopt;
  const Dims wanted = sizesToFit(inlet);
  const Ints entry(dims.begin() + 1, dims.end());
  std::vector<Ints> readings{entry};
  const auto insert = [&](Ints sizes, size_t axis, int64_t size) {
    if (axis > sizes.size() || inlet.timeAxis == axis) return;
    sizes.insert(sizes.begin() + static_cast<int64_t>(axis), size);
    readings.push_back(std::move(sizes));
  };
  const int64_t batch = !wanted.empty() && wanted[0].isConstant() ? wanted[0].value() : 1;
  if (batch == 1 && !wanted.empty() && wanted[0].isConstant()) insert(entry, 0, 1);
  for (size_t axis = 1; axis < wanted.size(); ++axis)
    if (wanted[axis].is(1) && !(wanted.size() == dims.size() && dims[axis] == 1))
      insert(entry, axis, 1);
  insert(entry, 0, batch);
  insert(entry, 1, 1);
  // Batches are taken apart for a batch of 1. Any other first size may be a length.
  if (!entry.empty() && batch == 1) insert({entry.begin() + 1, entry.end()}, 0, batch);
  const auto fits = [](int64_t size, const Dim& dim) { return !dim.isConstant() || dim.is(size); };
  for (const Ints& reading : readings)
    if (std::ranges::equal(reading, wanted, fits)) return reading;
  return std::nullopt;
}

// Empty if an input of this type can take the number.
std::string obstacleToNumber(double x, DType dtype) {
  if (std::isnan(x)) return "NaN";
  if (std::isinf(x)) return "an infinity";
  using enum DType;
  const bool isSigned = dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
  const double end = dtype == Bool ? 2 : std::ldexp(1, bitsOf(dtype) - (isSigned ? 1 : 0));
  const bool fits = isFloat(dtype) ? std::abs(x) <= std::numeric_limits<float>::max()
                                   : x == std::floor(x) && x < end && x >= (isSigned ? -end : 0);
  return fits ? "" : fmt::format("{}, which is no value of the type {}", x, nameOf(dtype));
}

}  // namespace

Status Samples::Column::add(Array array, const Inlet& inlet) {
  const std::string& name = inlet.names.front();
  const std::string shape = Shape::of(array.dims).str();
  const int64_t elements = checkedElementCount(array.dims).value_or(0);
  if (elements == 0)
    return refuse(Reason::Calibration, name, "its array of samples is empty: {}", shape);
  const std::optional<Ints> dims = sampleDimsOf(array.dims, inlet);
  if (!dims)
    return refuse(Reason::Calibration, name, "its samples have the shape {}, and the input has {}",
                  shape, Shape(sizesToFit(inlet)).str())
        .note("the first axis counts the samples; a batch axis of 1 may be left out");
  const int64_t size = checkedElementCount(*dims).value_or(0);
  if (size == 0 || size > elements)
    return refuse(Reason::Calibration, name, "its samples {} do not fill one input of {}", shape,
                  Shape::of(*dims).str());
  blocks.push_back({std::move(array), *dims, count});
  count += elements / size;
  return ok();
}

Tensor Samples::Column::at(int64_t index) const {
  const Block& block = *std::prev(std::ranges::upper_bound(blocks, index, {}, &Block::first));
  const int64_t size = checkedElementCount(block.sampleDims).value_or(0);
  return block.array.elements((index - block.first) * size, block.sampleDims);
}

Status Samples::Column::checkNumbers(const std::string& name,
                                     std::vector<Diagnostic>& warnings) const {
  bool isAllZero = true;
  for (int64_t index = 0; index < count; ++index) {
    for (const double x : at(index).toDoubles()) {
      isAllZero &= x == 0;
      if (isFloat(dtype) && std::abs(x) <= std::numeric_limits<float>::max()) continue;
      if (const std::string obstacle = obstacleToNumber(x, dtype); !obstacle.empty())
        return refuse(Reason::Calibration, name, "sample {} holds {}", index, obstacle);
    }
  }
  if (isAllZero && isFloat(dtype))
    warnings.push_back(
        warning(Reason::Calibration, name,
                "all samples of this input are 0, so other values may not fit the ranges")
            .note("for a state, record what the float model gives back in a real run"));
  return ok();
}

Result<Samples> Samples::read(const std::string& path, const std::vector<Inlet>& inlets,
                              std::vector<Diagnostic>& warnings) {
  if (inlets.empty()) return refuse(Reason::Calibration, {}, "the model has no input to feed");
  CF_ASSIGN(const std::vector<Array> arrays, readArrays(path));
  std::vector<std::vector<Array>> given(inlets.size());
  const Array* unused = nullptr;
  for (const Array& array : arrays) {
    const std::optional<size_t> inlet = inletOf(array, inlets);
    if (inlet) given[*inlet].push_back(array);
    if (!inlet && !unused) unused = &array;
  }
  for (size_t i = 0; i < inlets.size(); ++i)
    if (given[i].empty()) return missingArray(inlets[i], arrays);

  Samples samples;
  for (size_t i = 0; i < inlets.size(); ++i) {
    const std::string& name = inlets[i].names.front();
    Column& column = samples.columns_.emplace_back(Column{inlets[i].type.dtype});
    for (Array& array : given[i]) CF_TRY(column.add(std::move(array), inlets[i]));
    if (column.count != samples.count())
      return refuse(Reason::Calibration, name, "it has {} samples, and {} has {}", column.count,
                    inlets[0].names.front(), samples.count());
    CF_TRY(column.checkNumbers(name, warnings));
  }
  if (unused)
    warnings.push_back(warning(Reason::Calibration, {},
                               "the array '{}' is for no input, and is not used",
                               withoutPart(unused->name)));
  return samples;
}

std::vector<Tensor> Samples::at(int64_t index) const {
  std::vector<Tensor> tensors;
  tensors.reserve(columns_.size());
  for (const Column& column : columns_) tensors.push_back(column.at(index).cast(column.dtype));
  return tensors;
}

}  // namespace cellfuse::calibration
