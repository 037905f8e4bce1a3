#pragma once

#include "ir/op.h"
#include "ir/type.h"

// A tensor as the formula for its elements. Moving elements only changes where the formula reads,
// and element-wise operators only lengthen it, so neither costs a loop or a buffer of its own.

namespace cellfuse::c_writer {

using BufferId = int;
inline constexpr BufferId kNoBuffer = -1;

/// For the element at (i, j, ...): offset + i * strides[0] + j * strides[1] + ...
struct Address {
  Dim offset = 0;
  Dims strides;
  bool operator==(const Address&) const = default;
};

struct Instruction {
  enum class Kind : uint8_t {
    /// From `buffer`, at the address plus each operand times its entry of `scales`.
    Load,
    /// The address itself, as a number.
    Position,
    Constant,
    /// The operand as an index below scales[0], checked and counted from the front.
    Index,
    /// An element-wise operator. Mod is that of C, on floats.
    Apply,
  };

  Kind kind = Kind::Apply;
  DType dtype = DType::Unknown;
  Op op = Op::Identity;
  /// Earlier instructions.
  std::vector<int> operands;
  Dims scales;
  BufferId buffer = kNoBuffer;
  Address address;
  Tensor constant;

  bool hasAddress() const { return kind == Kind::Load || kind == Kind::Position; }
  bool operator==(const Instruction&) const = default;
};

class Array {
 public:
  Array() = default;
  /// All of a buffer, row-major.
  static Array inBuffer(BufferId buffer, DType dtype, Dims sizes);
  /// `element` is a scalar.
  static Array filled(const Tensor& element, Dims sizes);
  /// An i64 scalar.
  static Array number(const Dim& value);
  /// 0, 1, ..., count - 1, as i64.
  static Array positions(const Dim& count);
  /// `last` on operands of one shape.
  static Array combine(Instruction last, const std::vector<Array>& operands);

  const Dims& sizes() const { return sizes_; }
  int rank() const { return static_cast<int>(sizes_.size()); }
  Dim count() const { return Shape(sizes_).elementCount(); }
  DType dtype() const { return result().dtype; }
  const std::vector<Instruction>& instructions() const { return instructions_; }
  /// The last instruction.
  const Instruction& result() const { return instructions_.back(); }
  const Dim& stride(int axis) const { return result().address.strides.at(axis); }

  /// Computing it again costs no more than reading it would.
  bool isTrivial() const { return instructions_.size() == 1; }
  /// Its elements lie in a buffer, at strides.
  bool isStored() const { return isTrivial() && result().kind == Instruction::Kind::Load; }
  /// They lie there row-major, without gaps.
  bool isDense() const;
  bool reads(BufferId buffer) const;

  /// Has the axes in `order`, which may leave out those of size 1.
  Array permuted(const Ints& order) const;
  Array withAxisMoved(int from, int to) const;
  /// With a new axis along which it is the same.
  Array repeated(int axis, const Dim& size) const;
  /// A step of 0 repeats one position.
  Array sliced(int axis, const Dim& start, const Dim& count, const Dim& step = 1) const;
  Array picked(int axis, const Dim& index) const;
  Array flipped(int axis) const { return sliced(axis, sizes_[axis] - 1, sizes_[axis], -1); }
  /// Replaces `axis` by axes of these sizes, which each move along it by their entry of `steps`.
  Array unfolded(int axis, const Dims& sizes, const Dims& steps) const;
  /// Nothing if the elements would have to move. The number of elements must stay.
  std::optional<Array> reshaped(const Dims& sizes) const;
  /// Drops the axes of size 1 from `first` up to `end`, and joins those that can be walked as one.
  Array coalesced(int first, int end) const;
  /// `change` gives another formula for the same number, for each offset and stride.
  Array respelled(const std::function<Dim(const Dim&)>& change) const;

  bool operator==(const Array&) const = default;

 private:
  template <class Change>
  Array with(Dims sizes, Change change) const;

  Dims sizes_;
  std::vector<Instruction> instructions_;
};

}  // namespace cellfuse::c_writer
