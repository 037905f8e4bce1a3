#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cellfuse {

/// What a node computes.
///
/// ONNX's operators have one form whatever the source's opset: that of the newest one, so axes,
/// sizes, pads and bounds are operands. Scan is narrower than ONNX's: it has only the attribute
/// num_scan_inputs, reads and writes axis 0 forwards, and runs at least one step.
enum class Op : uint16_t {
#define CF_OP(name) name,
#include "ir/onnx_ops.inc"
#undef CF_OP

  /// An operator of another domain, or one newer than we know. See Node::foreign().
  Foreign,
  /// Ends a region; its operands are the region's results.
  Yield,

  /// cf.Flip(x) {axis}: x reversed along an axis, which is not negative.
  Flip,
  /// cf.ChannelsLast(x, ...) {op, sizes, ...}: the ONNX operator `op`, with the other operands and
  /// attributes, on an x and a result whose channels come last. `sizes` are the result's; -1 is the
  /// size that x has on that axis, and -2 is unknown. Only a writer makes it.
  ChannelsLast,

  // One recurrent layer in one direction; see ir/cell.h.
  LstmCell,
  GruCell,
  RnnCell,
  /// cf.LengthMask(lengths: int[B], steps: i64[]) -> bool[steps,B], true where t < lengths[b].
  /// With {in_range = 1}, the source promises that 0 <= lengths[b] <= steps.
  LengthMask,
  /// cf.Hold(y: [T,B,H], mask: bool[T,B], first: [B,H] or absent for zeros) -> [T,B,H]: y where the
  /// mask is true; elsewhere y at the nearest earlier true step, or `first` if there is none.
  Hold,

  // Lists with indexed writes (TensorArray, TensorList). Their type is Type::Kind::Sequence, they
  // are immutable values, and indices and sizes are i64 scalars.
  /// cf.ListNew(size, element_shape: i64[rank] or absent) {dtype}. element_shape may hold -1.
  /// Entries that are never written read as zeros, shaped like the written ones.
  ListNew,
  /// cf.ListFromTensor(x): the slices of x along axis 0.
  ListFromTensor,
  /// cf.ListGet(list, index)
  ListGet,
  /// cf.ListSet(list, index, x). With {grow = 1}, an index past the end lengthens the list.
  ListSet,
  /// cf.ListStack(list): all entries along a new axis 0.
  ListStack,
  /// cf.ListLength(list)
  ListLength,
};

inline constexpr size_t kOpCount = static_cast<size_t>(Op::ListLength) + 1;

/// "MatMul", "cf.Lstm".
std::string_view nameOf(Op op);
std::optional<Op> opNamed(std::string_view name);

/// Belongs to ONNX's default domain.
bool isOnnx(Op op);
/// cf.Lstm, cf.Gru or cf.Rnn.
bool isCell(Op op);

}  // namespace cellfuse
