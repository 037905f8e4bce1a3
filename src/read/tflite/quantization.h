#pragma once

#include "read/tflite/model.h"
#include "rewrite/builder.h"

// Between a tensor's stored integers and the real numbers that the IR computes with.

namespace cellfuse::lite {

/// The real numbers that a quantised tensor can hold.
class Grid {
 public:
  static Grid of(const TensorEntry& tensor);
  bool operator==(const Grid&) const = default;

  Value* quantize(Builder& b, Value* real) const;
  Value* dequantize(Builder& b, Value* stored) const;
  /// The nearest of these numbers.
  Value* round(Builder& b, Value* real) const { return dequantize(b, quantize(b, real)); }

  double step() const { return scale_; }
  double least() const { return (lowest() - zero_) * scale_; }
  double most() const { return (highest() - zero_) * scale_; }

 private:
  Grid(DType dtype, double scale, double zero) : dtype_(dtype), scale_(scale), zero_(zero) {}
  double lowest() const;
  double highest() const;

  DType dtype_;
  double scale_;
  double zero_;
};

// These leave a tensor that is not quantised alone.

Value* dequantized(Builder& b, Value* stored, const TensorEntry& tensor);
Value* quantized(Builder& b, Value* real, const TensorEntry& tensor);
/// What the integers of `from` stand for once they are copied into `to`.
Value* copied(Builder& b, Value* real, const TensorEntry& from, const TensorEntry& to);

/// Whether `op` computes nothing on quantised tensors, so that there is no kernel to approximate.
bool onlyMovesIntegers(const Subgraph& graph, const OperatorEntry& op);

/// What the quantised `tensor` holds after `op` has computed `real` for it.
Value* asStored(Builder& b, Value* real, const Subgraph& graph, const OperatorEntry& op,
                const TensorEntry& tensor);

/// For the plain float model. Converters leave out an activation that the range of `tensor`
/// implies, and this puts it back.
Value* withImpliedActivation(Builder& b, Value* real, const TensorEntry& tensor,
                             const OperatorEntry& op, const Values& inputs);

}  // namespace cellfuse::lite
