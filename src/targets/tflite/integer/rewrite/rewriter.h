#pragma once

#include "targets/tflite/integer/plan/formats.h"

namespace cellfuse::tflite_writer::integer {

struct Rewritten {
  Program program;
  /// For each of the Flow's steps, the bits that it came to compute in.
  std::vector<int> bits;
  /// As in Formats.
  std::set<std::pair<Wire, calibration::Fit>> alternatives;
};

/// The Program on integers, as `plan` has it.
Rewritten rewrite(const Survey& survey, Observations& seen, const Plan& plan);

/// How much finer than its operands the result of an ADD or SUB of 16 bits may be.
inline constexpr double kMostGainOfWideSum = 4096;

/// The finest scale for a result with this activation, whose bounds must fit 32 bits as levels.
inline double leastScaleFor(FusedActivation activation) {
  return activation == FusedActivation::NONE || activation == FusedActivation::RELU ? 0 : 0x1p-24;
}

/// Writes one subgraph anew. A tensor of the float subgraph keeps its Id, and has its numbers in
/// whichever tensor its operator wrote. Others are converted from that when they are first wanted.
class Rewriter {
 public:
  Rewriter(const Survey& survey, Observations& seen, const Plan& plan, Formats& formats, int index,
           Subgraph& result);

  void addInputs();
  /// Returns the bits that the step computes in.
  int add(size_t step);
  void addOutputs();

 private:
  Slot& slot(Id id) const { return result_.tensors[id]; }
  /// In the float subgraph.
  const Slot& source(Id id) const { return flow_.program.subgraphs[index_].tensors[id]; }
  Wire wireOf(Id id) const { return flow_.wireOf(index_, id); }
  bool hasFloats(Id id) const { return id != kAbsent && source(id).type.dtype == DType::F32; }
  /// The grid on which a tensor's numbers were written. Nothing for floats.
  std::optional<Grid> heldOn(Id id) const;

  // Each takes a tensor of the float subgraph, and gives one that has its numbers.
  Id asFloats(Id id);
  Id on(Id id, const Grid& grid);
  Id on(Id id, const std::optional<Grid>& grid) { return grid ? on(id, *grid) : asFloats(id); }
  Id quantized(Id id, const Grid& grid);
  Id rescaled(Id id, const Grid& grid);
  /// On the grid that it has, or else the one that suits it.
  Id inBits(Id id, int bits);

  Id addTensor(const Shape& shape, const Grid& grid);
  Id addConstant(const Tensor& data);
  Id addConstant(const Tensor& floats, const Grid& grid);
  Id addInts(const Ints& numbers);
  /// Appends an operator with one result, on the grid of `inputs[0]` unless one is given.
  Id append(Builtin code, const Ids& inputs, const Shape& shape, std::optional<Grid> grid = {},
            Attributes options = {});
  Id reshaped(Id x, const Shape& shape);
  /// Appends `op`, whose inputs are new already, with its results on `grid`.
  void appendOn(Operator op, const Grid& grid);

  void addInFloat(Operator op);
  void addControl(Operator op);
  /// False if it stays in float.
  bool addMove(Operator op, int mostBits);
  Id sliceInsteadOfGather(const Operator& op);
  Id slicesInsteadOfTranspose(const Operator& op);
  Id poolInsteadOfMaximum(const Operator& op);
  void addArithmetic(Operator op, int bits);
  void addClamp(Operator op, int bits);
  void addFunction(Operator op, int bits);
  bool addComparison(Operator op);
  bool addInspection(Operator op);

  void addProduct(Operator op, int bits);
  void addAsConvolution(Operator op, const Grid& grid);
  void addLstm(Operator op, int bits);
  Id addWeights(const Tensor& weights, const Floats& scales, int axis, const Tensor& partner);
  Id addBias(const Tensor& bias, float inputScale, Floats weightScales, DType dtype);
  Id addState(Id variable, const Grid& grid);

  const Survey& survey_;
  const Flow& flow_;
  Observations& seen_;
  const Plan& plan_;
  Formats& formats_;
  const int index_;
  Subgraph& result_;
  Location loc_;
  /// For each tensor of the float subgraph, the one that its numbers were written to.
  Ids holders_;
  std::map<std::pair<Id, Grid>, Id> conversions_;
  std::map<Id, Id> floats_;
};

}  // namespace cellfuse::tflite_writer::integer
