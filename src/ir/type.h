#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "ir/dim.h"
#include "ir/dtype.h"
#include "ir/tensor.h"

namespace cellfuse {

/// The sizes of a tensor's axes, or nothing if even its rank is unknown.
class Shape {
 public:
  Shape() = default;  ///< Unknown rank.
  Shape(Dims dims) : dims_(std::move(dims)), ranked_(true) {}
  static Shape scalar() { return Dims{}; }
  static Shape of(const Ints& sizes) { return Dims(sizes.begin(), sizes.end()); }
  static Shape ofRank(int rank) { return Dims(rank); }

  bool hasRank() const { return ranked_; }
  /// -1 if unknown.
  int rank() const { return ranked_ ? static_cast<int>(dims_.size()) : -1; }
  /// Empty if the rank is unknown.
  const Dims& dims() const { return dims_; }
  /// A negative axis counts from the end. Unknown if there is no such axis.
  Dim operator[](int64_t axis) const;
  /// The sizes, if all are constant.
  std::optional<Ints> constant() const;
  Dim elementCount() const;

  /// Proven equal.
  bool sameAs(const Shape& other) const;
  bool operator==(const Shape&) const = default;
  /// "[T,N,3]", "[]", or "[*]" for an unknown rank.
  std::string str() const;

 private:
  Dims dims_;
  bool ranked_ = false;
};

/// `axis` counted from the front, or nothing if it is out of range or `rank` is unknown (-1).
std::optional<int> normalizeAxis(int64_t axis, int rank);

struct Type {
  enum class Kind : uint8_t {
    Tensor,
    /// Of tensors: an ONNX sequence, or a TensorFlow list. `shape` is what all elements share.
    Sequence,
    OptionalTensor,
    OptionalSequence,
    /// Anything else, or not even that is known.
    Opaque,
  };

  DType dtype = DType::Unknown;
  Shape shape;
  Kind kind = Kind::Tensor;
  /// Of a sequence: nothing was written to it yet, so `shape` is only what its maker declared.
  bool isBlank = false;

  static Type of(const Tensor& tensor) { return {tensor.dtype(), Shape::of(tensor.dims())}; }
  static Type opaque() { return {DType::Unknown, {}, Kind::Opaque}; }
  bool isTensor() const { return kind == Kind::Tensor; }
  bool operator==(const Type&) const = default;
  /// "f32[T,N,3]", "seq<f32[N,3]>", "opt<...>", "opaque".
  std::string str() const;
};

}  // namespace cellfuse
