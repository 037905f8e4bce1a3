#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cellfuse/diagnostic.h"

namespace cellfuse {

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
};

}  // namespace cellfuse
