#pragma once

#include <cstdint>

#include "ir/op.h"

namespace cellfuse {

/// What passes may assume of an operator. Its definition lists those that hold.
enum Trait : uint32_t {
  /// It has one result, each element of which depends only on the same element of the operands,
  /// after broadcasting them against each other.
  kElementwise = 1 << 0,
  /// Its operands can be given in any order.
  kCommutative = 1 << 1,
  /// It has the operands and attributes of op::Reduce.
  kReduction = 1 << 2,
  /// It keeps its first operand's elements in their order.
  kReshape = 1 << 3,
  /// Its results hold nothing but elements of its first operand.
  kSelects = 1 << 4,
  /// It repeats its operand, or a number, along the axes that it adds.
  kBroadcasts = 1 << 5,
  /// It is an Einsum, whatever its name (ops/products.h).
  kProduct = 1 << 6,
  /// It applies learned weights.
  kWeighted = 1 << 7,
  /// It is a function of one number that layers use as their activation.
  kActivation = 1 << 8,
  /// It is ONNX's LSTM, GRU or RNN.
  kOnnxCell = 1 << 9,
  kRandom = 1 << 10,
  /// It stays an operator when its operands are constants.
  kNeverFolded = 1 << 11,
};

bool has(Op op, Trait trait);

inline bool isElementwise(Op op) { return has(op, kElementwise); }
inline bool isCommutative(Op op) { return has(op, kCommutative); }
inline bool isReduction(Op op) { return has(op, kReduction); }
inline bool isReshape(Op op) { return has(op, kReshape); }
inline bool isProduct(Op op) { return has(op, kProduct); }
inline bool isOnnxCell(Op op) { return has(op, kOnnxCell); }

}  // namespace cellfuse
