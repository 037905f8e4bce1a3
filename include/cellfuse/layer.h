#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cellfuse/diagnostic.h"

namespace cellfuse {

struct ActivationInfo {
  std::string name;  ///< As in ONNX's recurrent operators: "Sigmoid", "HardSigmoid", ...
  double alpha = 0;
  double beta = 0;
};

/// What one direction of a layer computes.
struct CellInfo {
  std::string name;  ///< In the source.
  /// An RNN's only one; else that of the gates, of the candidate, and for an LSTM of the output.
  std::vector<ActivationInfo> activations;
  bool isReversed = false;
  bool hasBias = false;
  bool hasPeepholes = false;
  bool hasCoupledGates = false;  ///< The forget gate is 1 less the input gate.
  bool resetsAfter = false;      ///< A GRU's reset gate is applied after the recurrent matrix.
  bool hasLayerNorm = false;
  int64_t projectionSize = 0;  ///< 0 without a projection.
  bool hasProjectionBias = false;
  /// The bounds on what goes into an activation, on the cell state, and on the projection.
  std::optional<double> clip;
  std::optional<double> cellClip;
  std::optional<double> projectionClip;
  bool skipsSteps = false;  ///< It has lengths or a mask.
};

/// What became of one recurrent layer, or of a loop that is not one.
struct Layer {
  std::string name;  ///< In the source.
  /// How the source spells it: "loop", "unrolled", "step", or "operator" if it was fused already.
  std::string form;
  std::string kind;       ///< "LSTM", "GRU" or "RNN"; empty if it was not recognised.
  std::string direction;  ///< "forward", "reverse" or "bidirectional"; empty if it is not fused.
  int64_t inputSize = 0;  ///< 0 if unknown.
  int64_t hiddenSize = 0;
  /// Such as "peepholes", "projection", "reset-after", "lengths", "mask", "initial-state".
  std::vector<std::string> features;
  /// The largest difference that the numeric check saw; nothing if there was no fusion to check.
  std::optional<double> error;
  /// Why it is not fused; nothing if it is.
  std::optional<Diagnostic> refusal;

  /// False for a loop whose state passes through no weights, activation or gate, such as a map over
  /// a batch or a running sum.
  bool isRecurrent = true;
  /// One for each direction, the forward one first; none if it was not recognised.
  std::vector<CellInfo> cells;
  /// It is fused, and the runtime takes less time for what Options::noFuse writes.
  bool isFasterUnfused = false;
};

}  // namespace cellfuse
