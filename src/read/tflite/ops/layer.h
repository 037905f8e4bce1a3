#pragma once

#include "ir/cell.h"
#include "read/tflite/ops/lowering.h"
#include "read/tflite/quantization.h"

namespace cellfuse::lite {

/// Where the integer kernel of an LSTM rounds and saturates in each step.
struct IntegerLstm {
  Grid h;
  Grid c;
  /// Of the gated cell state, which h is a projection or a copy of.
  Grid hidden;
  /// Each partial sum of a gate saturates there. In the order of the gates.
  std::vector<double> gateLimits;
};

/// One direction of a fused operator. It has CellSpec's layout, but its weights need not be
/// constants, and may be null where those are optional. Their shapes are constant and fit.
struct Layer {
  CellKind kind;
  /// NONE to TANH. An LSTM applies it to the candidate and to the cell state.
  ActivationFunctionType activation;
  Value* w = nullptr;
  Value* r = nullptr;
  Value* bias = nullptr;
  Value* peepholes = nullptr;
  Value* projection = nullptr;
  Value* projectionBias = nullptr;
  Value* layerNorm = nullptr;
  std::optional<float> cellClip;
  std::optional<float> projectionClip;
  std::optional<IntegerLstm> integers;

  int64_t units() const { return w->shape()[0].value() / gateCountOf(kind); }
};

/// Runs a layer over x: [T,B,I] from (h) or (h, c), of which a null one is zero. Returns y and the
/// last states. It is a cell where a cell can say it, and a Scan elsewhere.
Values addLayer(Builder& b, const Layer& layer, Value* x, const Values& states, bool reverse);

}  // namespace cellfuse::lite
