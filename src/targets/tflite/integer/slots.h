#pragma once

#include "quantize/grid.h"
#include "targets/tflite/kernels.h"

namespace cellfuse::tflite_writer::integer {

using calibration::Grid;
using calibration::Interval;

/// Requires a quantised tensor with one scale.
inline Grid gridOf(const Slot& slot) {
  return {bitsOf(slot.type.dtype), slot.scales.at(0),
          slot.zeroPoints.empty() ? 0 : static_cast<int>(slot.zeroPoints[0])};
}

inline void setGrid(Slot& slot, const Grid& grid) {
  slot.type.dtype = grid.dtype();
  slot.scales = {grid.scale};
  slot.zeroPoints = {grid.zero};
}

/// An option of a QUANTIZE in a Program that only serves to measure one layer.
inline constexpr const char* kSkipsRounding = "skips_rounding";

/// The operator that fills a variable tensor with the number 0. Its operands are added.
Operator clearingOf(Subgraph& subgraph, Id variable, Runtime runtime);

/// The places among the inputs of UNIDIRECTIONAL_SEQUENCE_LSTM. The gates are in the order input,
/// forget, candidate, output.
struct LstmInputs {
  static constexpr int kGates = 4;
  static constexpr int kFirstW = 1;
  static constexpr int kFirstR = 5;
  static constexpr int kFirstBias = 12;
  static constexpr int kH = 18;
  static constexpr int kC = 19;
};

}  // namespace cellfuse::tflite_writer::integer
