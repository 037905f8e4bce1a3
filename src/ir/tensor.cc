#include "ir/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/limits.h"

namespace cellfuse {
namespace {

// Calls `action` with a value of the C++ type that holds a numeric dtype. A bool from a file can be
// any byte, so it is read as one.
template <class Action>
auto withElementType(DType dtype, Action action) {
  switch (dtype) {
      // clang-format off
    case DType::F32: return action(float{});
    case DType::F64: return action(double{});
    case DType::F16: return action(Eigen::half{});
    case DType::BF16: return action(Eigen::bfloat16{});
    case DType::I8: return action(int8_t{});
    case DType::I16: return action(int16_t{});
    case DType::I32: return action(int32_t{});
    case DType::I64: return action(int64_t{});
    case DType::U16: return action(uint16_t{});
    case DType::U32: return action(uint32_t{});
    case DType::U64: return action(uint64_t{});
    // clang-format on
    default:
      CF_ASSERT(dtype == DType::U8 || dtype == DType::Bool);
      return action(uint8_t{});
  }
}

template <class T>
T fromDouble(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
    return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return value;
  } else {
    return T(static_cast<float>(value));
  }
}

}  // namespace

std::optional<int64_t> checkedElementCount(const Ints& dims) {
  constexpr int64_t kMostElements = int64_t{1} << 55;
  int64_t count = 1;
  bool isEmpty = false;
  for (const int64_t size : dims) {
    isEmpty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count))
      return std::nullopt;
  }
  if (count > kMostElements) return std::nullopt;
  return isEmpty ? 0 : count;
}

size_t byteSizeOf(DType dtype, int64_t count) { return (count * bitsOf(dtype) + 7) / 8; }

Tensor::Tensor(DType dtype, Ints dims) : dtype_(dtype), dims_(std::move(dims)) {
  if (rank() > limits::kMostAxes)
    throw Refused(refuse(Reason::Limit, {}, "a constant has more than {} axes", limits::kMostAxes));
  size_ = checkedElementCount(dims_).value_or(-1);
  if (size_ < 0)
    throw Refused(refuse(Reason::MalformedModel, {},
                         "the model calls for a constant of the shape [{}]",
                         fmt::join(dims_, ",")));
}

Tensor Tensor::uninitialized(DType dtype, Ints dims) {
  Tensor tensor(dtype, std::move(dims));
  CF_ASSERT(dtype != DType::String);
  const std::shared_ptr<char[]> buffer = Allowance::allocate(byteSizeOf(dtype, tensor.size_) + 1);
  tensor.data_ = buffer.get();
  tensor.owner_ = buffer;
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Ints dims) {
  Tensor tensor = uninitialized(dtype, std::move(dims));
  std::memset(tensor.mutableBytes(), 0, tensor.bytes().size());
  return tensor;
}

Tensor Tensor::view(DType dtype, Ints dims, std::string_view bytes,
                    std::shared_ptr<const void> owner) {
  Tensor tensor(dtype, std::move(dims));
  CF_ASSERT(bytes.size() == byteSizeOf(dtype, tensor.size_));
  const auto alignment = static_cast<uintptr_t>(std::clamp(bitsOf(dtype) / 8, 1, 8));
  if (!owner || bytes.empty() || reinterpret_cast<uintptr_t>(bytes.data()) % alignment != 0) {
    tensor = uninitialized(dtype, tensor.dims_);
    std::ranges::copy(bytes, tensor.mutableBytes());
    return tensor;
  }
  tensor.data_ = bytes.data();
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::ofStrings(Ints dims, std::vector<std::string> elements) {
  Tensor tensor(DType::String, std::move(dims));
  CF_ASSERT(std::ssize(elements) == tensor.size_);
  size_t bytes = 0;
  for (const std::string& element : elements) bytes += sizeof(std::string) + element.size();
  const auto held = std::make_shared<std::pair<std::vector<std::string>, std::shared_ptr<void>>>(
      std::move(elements), Allowance::charge(bytes));
  tensor.owner_ = std::shared_ptr<const void>(held, &held->first);
  return tensor;
}

Tensor Tensor::ofEntries(std::vector<Tensor> entries) {
  Tensor list(DType::Unknown, {std::ssize(entries)});
  list.owner_ = std::make_shared<std::vector<Tensor>>(std::move(entries));
  return list;
}

const std::vector<Tensor>& Tensor::entries() const {
  CF_ASSERT(isList());
  return *static_cast<const std::vector<Tensor>*>(owner_.get());
}

Tensor Tensor::filled(DType dtype, Ints dims, double value) {
  Tensor tensor = uninitialized(dtype, std::move(dims));
  if (tensor.size_ == 0) return tensor;
  tensor.setDouble(0, value);
  withElementType(dtype, [&]<class T>(T) {
    T* elements = reinterpret_cast<T*>(tensor.mutableBytes());
    std::fill_n(elements, tensor.size_, T(elements[0]));
  });
  return tensor;
}

Tensor Tensor::fromInts(DType dtype, Ints dims, const Ints& elements) {
  Tensor tensor = uninitialized(dtype, std::move(dims));
  CF_ASSERT(std::ssize(elements) == tensor.size_);
  for (int64_t i = 0; i < tensor.size_; ++i) tensor.setInt(i, elements[i]);
  return tensor;
}

Tensor Tensor::fromDoubles(DType dtype, Ints dims, const std::vector<double>& elements) {
  Tensor tensor = uninitialized(dtype, std::move(dims));
  tensor.setDoubles(elements);
  return tensor;
}

Tensor Tensor::ofInts(const Ints& elements) {
  return fromInts(DType::I64, {std::ssize(elements)}, elements);
}

void Tensor::requireDType(DType dtype) const { CF_ASSERT(dtype_ == dtype); }

const std::vector<std::string>& Tensor::strings() const {
  requireDType(DType::String);
  return *static_cast<const std::vector<std::string>*>(owner_.get());
}

double Tensor::doubleAt(int64_t index) const {
  CF_ASSERT(index >= 0 && index < size_);
  if (dtype_ == DType::Bool) return data_[index] != 0 ? 1 : 0;
  return withElementType(dtype_, [&]<class T>(T) {
    return static_cast<double>(reinterpret_cast<const T*>(data_)[index]);
  });
}

int64_t Tensor::intAt(int64_t index) const {
  CF_ASSERT(index >= 0 && index < size_);
  if (bitsOf(dtype_) == 64 && isInteger(dtype_))
    return reinterpret_cast<const int64_t*>(data_)[index];
  return fromDouble<int64_t>(doubleAt(index));
}

void Tensor::setDouble(int64_t index, double value) {
  CF_ASSERT(index >= 0 && index < size_);
  if (dtype_ == DType::Bool) value = value != 0 ? 1 : 0;
  withElementType(dtype_, [&]<class T>(T) {
    reinterpret_cast<T*>(mutableBytes())[index] = fromDouble<T>(value);
  });
}

void Tensor::setInt(int64_t index, int64_t value) {
  if (!isInteger(dtype_)) {
    setDouble(index, static_cast<double>(value));
    return;
  }
  CF_ASSERT(index >= 0 && index < size_);
  // The low bytes, so that it wraps as a C++ conversion does.
  const int width = bitsOf(dtype_) / 8;
  std::memcpy(mutableBytes() + index * width, &value, width);
}

Ints Tensor::toInts() const {
  Ints elements(size_);
  for (int64_t i = 0; i < size_; ++i) elements[i] = intAt(i);
  return elements;
}

std::vector<double> Tensor::toDoubles() const {
  std::vector<double> elements(size_);
  withElementType(dtype_, [&]<class T>(T) {
    const auto* own = reinterpret_cast<const T*>(data_);
    for (int64_t i = 0; i < size_; ++i)
      elements[i] = dtype_ == DType::Bool ? doubleAt(i) : static_cast<double>(own[i]);
  });
  return elements;
}

void Tensor::setDoubles(const std::vector<double>& elements) {
  CF_ASSERT(std::ssize(elements) == size_);
  withElementType(dtype_, [&]<class T>(T) {
    auto* own = reinterpret_cast<T*>(mutableBytes());
    for (const double value : elements)
      *own++ = fromDouble<T>(dtype_ == DType::Bool && value != 0 ? 1 : value);
  });
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  CF_ASSERT(isNumeric(dtype_) && first >= 0 && count > 0 && first + count <= dim(0));
  Tensor part = *this;
  part.dims_[0] = count;
  part.size_ = size_ / dim(0) * count;
  part.data_ += byteSizeOf(dtype_, size_ / dim(0) * first);
  return part;
}

Tensor Tensor::reshaped(Ints dims) const {
  CF_ASSERT(checkedElementCount(dims) == size_);
  Tensor result = *this;
  result.dims_ = std::move(dims);
  return result;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = uninitialized(dtype, dims_);
  for (int64_t i = 0; i < size_; ++i) {
    if (isFloat(dtype_) || !isInteger(dtype)) {
      result.setDouble(i, doubleAt(i));
    } else {
      result.setInt(i, intAt(i));
    }
  }
  return result;
}

std::optional<double> Tensor::splat() const {
  if (!isNumeric(dtype_) || size_ == 0) return std::nullopt;
  const std::string_view all = bytes();
  const size_t width = bitsOf(dtype_) / 8;
  if (all.substr(width) != all.substr(0, all.size() - width)) return std::nullopt;
  return doubleAt(0);
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || dims_ != other.dims_) return false;
  if (dtype_ == DType::String) return strings() == other.strings();
  return data_ == other.data_ || bytes() == other.bytes();
}

size_t Tensor::hash() const {
  constexpr size_t kSample = 256;
  auto mixed = static_cast<size_t>(dtype_);
  const auto mix = [&](size_t part) { mixed = mixed * 1000003 + part; };
  for (const int64_t size : dims_) mix(size);
  const std::hash<std::string_view> hashText;
  if (dtype_ == DType::String && size_ > 0) mix(hashText(strings().front()));
  const std::string_view all = bytes();
  mix(hashText(all.substr(0, kSample)));
  if (all.size() > kSample) mix(hashText(all.substr(all.size() - kSample)));
  return mixed;
}

}  // namespace cellfuse
