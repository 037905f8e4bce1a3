#pragma once

#include <unordered_map>

#include "ir/graph.h"
#include "quantize/weights.h"
#include "targets/tflite/kernels.h"

// Weights in fewer bits, in a model that computes in float.

namespace cellfuse::tflite_writer {

/// Stores the weights as float16; with `onlyIfExact`, those that lose nothing by it.
void storeAsFloat16(Subgraph& subgraph, bool onlyIfExact);

/// Below this many weights, a hybrid kernel saves too little to be worth its error.
inline constexpr int64_t kFewestForInt8 = 1024;

struct WeightsHash {
  size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
};
/// What has become of each float tensor. With one scale for all of it, it is a single row.
using RoundedWeights = std::unordered_map<Tensor, quantize::Int8Rows, WeightsHash>;

/// Rounds the weights of the operators that have a hybrid kernel to int8.
void storeAsInt8(Subgraph& subgraph, RoundedWeights& rounded);

/// Whether a source's graph computes floats from constants of 8 bits or fewer.
bool hasIntegerWeights(const Graph& graph);
/// Stores as int8 the weights that lose nothing by it. They are floats again before any kernel
/// multiplies by them.
void storeExactlyAsInt8(Program& program, Runtime runtime);

/// The inputs of a fused recurrent operator that are matrices or peepholes; none for any other.
std::vector<size_t> weightsOfCell(Builtin code);

/// Writes a subgraph's operators anew. Old runtimes and Micro lack most kernels with a scale for
/// each row, so it has the forms that apply such scales afterwards.
class Respeller {
 public:
  /// Empties the subgraph's list of operators into `old`.
  explicit Respeller(Subgraph& subgraph)
      : old(std::exchange(subgraph.operators, {})), subgraph_(subgraph) {}

  /// Null unless it is a constant of float32.
  const Tensor* floatsOf(Id id) const;
  Id constant(const Tensor& data, Floats scales = {}, Ints zeroPoints = {}, int axis = 0);
  /// Appends `op` with a new result of this type, in the place of its own.
  Id append(Operator op, const Type& type);
  void keep(Operator op) { subgraph_.operators.push_back(std::move(op)); }

  /// Whether the result of a FULLY_CONNECTED, or of a GATHER, can be scaled by its weights' rows.
  bool canScaleRows(const Operator& op) const;
  /// Ends a FULLY_CONNECTED, given its `sums` without scales, bias or activation.
  void finishProduct(const Operator& op, Id sums, const Floats& rowScales);
  /// A GATHER from a table of int8. `rowScales` may be empty.
  void lookUp(const Operator& op, Id table, const Floats& rowScales);

  const std::vector<Operator> old;

 private:
  Subgraph& subgraph_;
};

/// The numbers as a tensor of `rank` axes, in which they lie along `axis`.
Tensor alongAxis(const Floats& numbers, int axis, int rank);

}  // namespace cellfuse::tflite_writer
