#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dtype.h"

namespace cellfuse {

using Ints = std::vector<int64_t>;

/// The number of elements, or nothing if a size is negative or the bytes could not be addressed.
std::optional<int64_t> checkedElementCount(const Ints& dims);
/// The bytes that `count` packed elements take.
size_t byteSizeOf(DType dtype, int64_t count);

/// A dense row-major array. Copies share their elements, which may lie in a mapped file; they are
/// written only by whoever allocated them, before the tensor is handed on.
class Tensor {
 public:
  Tensor() = default;

  static Tensor zeros(DType dtype, Ints dims);
  /// Elements left to the caller to write.
  static Tensor uninitialized(DType dtype, Ints dims);
  /// A view of little-endian `bytes`, which `owner` keeps alive. The size must be right. Bytes that
  /// are not aligned for `dtype` are copied.
  static Tensor view(DType dtype, Ints dims, std::string_view bytes,
                     std::shared_ptr<const void> owner);
  static Tensor ofStrings(Ints dims, std::vector<std::string> elements);
  /// A list, as the interpreter holds it: a vector of no dtype whose elements are tensors.
  static Tensor ofEntries(std::vector<Tensor> entries);
  /// Every element is `value`, converted to `dtype`.
  static Tensor filled(DType dtype, Ints dims, double value);
  static Tensor fromInts(DType dtype, Ints dims, const Ints& elements);
  static Tensor fromDoubles(DType dtype, Ints dims, const std::vector<double>& elements);
  static Tensor scalar(DType dtype, double value) { return filled(dtype, {}, value); }
  /// A vector of int64.
  static Tensor ofInts(const Ints& elements);

  DType dtype() const { return dtype_; }
  const Ints& dims() const { return dims_; }
  int64_t dim(int axis) const { return dims_.at(axis < 0 ? axis + rank() : axis); }
  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t size() const { return size_; }

  /// Empty for strings.
  std::string_view bytes() const { return {data_, byteSizeOf(dtype_, size_)}; }
  char* mutableBytes() { return const_cast<char*>(data_); }
  template <class T>
  std::span<const T> data() const {
    requireDType(kDTypeOf<T>);
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutableData() {
    requireDType(kDTypeOf<T>);
    return {reinterpret_cast<T*>(mutableBytes()), static_cast<size_t>(size_)};
  }
  const std::vector<std::string>& strings() const;
  bool isList() const { return dtype_ == DType::Unknown && owner_; }
  const std::vector<Tensor>& entries() const;

  // Element access for any numeric dtype.
  double doubleAt(int64_t index) const;
  int64_t intAt(int64_t index) const;
  void setDouble(int64_t index, double value);
  void setInt(int64_t index, int64_t value);
  Ints toInts() const;
  std::vector<double> toDoubles() const;
  void setDoubles(const std::vector<double>& elements);

  /// The same elements under other dims.
  Tensor reshaped(Ints dims) const;
  /// `count` entries along axis 0, which share these elements.
  Tensor rows(int64_t first, int64_t count) const;
  /// Between numeric dtypes, as C++ converts, except that floats saturate. Shares if it can.
  Tensor cast(DType dtype) const;
  /// The one value that all elements have, if the tensor is numeric and not empty.
  std::optional<double> splat() const;

  /// Bitwise, with dtype and dims.
  bool operator==(const Tensor& other) const;
  /// Reads a bounded sample of the elements, so that hashing does not page weights in.
  size_t hash() const;

 private:
  Tensor(DType dtype, Ints dims);
  void requireDType(DType dtype) const;

  DType dtype_ = DType::Unknown;
  Ints dims_;
  int64_t size_ = 0;
  const char* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace cellfuse
