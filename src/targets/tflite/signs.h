#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace cellfuse::tflite_writer {

/// The kinds of number that a float tensor may hold, as a set of bits.
using Signs = uint32_t;
inline constexpr Signs kMinusInfinity = 1;
inline constexpr Signs kNegative = 2;
inline constexpr Signs kZero = 4;
inline constexpr Signs kPositive = 8;
inline constexpr Signs kPlusInfinity = 16;
/// An infinity among them may stem from a constant.
inline constexpr Signs kStatedInfinity = 32;
/// They are computed from an input with no layer in between, so a NaN that is fed may be among
/// them.
inline constexpr Signs kFed = 64;

inline constexpr Signs kFinite = kNegative | kZero | kPositive;
inline constexpr Signs kInfinite = kMinusInfinity | kPlusInfinity;

/// A product, a convolution, a pool or a cell.
bool isLayer(const Node& node);

/// Follows the infinities that a graph of primitives makes: its infinite constants, a division by
/// zero, the logarithm of zero, the maximum of nothing. It leaves out those that are fed or come
/// from overflow, and follows none through a layer.
class SignAnalysis {
 public:
  explicit SignAnalysis(const Graph& graph);

  Signs of(const Value* value);

 private:
  void visit(const Region& region);
  bool include(const Value* value, Signs signs);
  Signs resultOf(const Node& node);

  std::unordered_map<const Value*, Signs> signs_;
};

}  // namespace cellfuse::tflite_writer
