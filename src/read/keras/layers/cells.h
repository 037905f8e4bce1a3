#pragma once

#include <functional>

#include "read/keras/call.h"

namespace cellfuse::keras {

/// A recurrent layer's step. Its first state is its output.
struct StepCell {
  /// The size of each state along axis 1.
  Ints stateSizes;
  /// The next states, from one step's input and the states before.
  std::function<Values(Builder&, Value* x, const Values& states)> step;
};

/// For LSTM, GRU, SimpleRNN, their cells and their CuDNN forms. `inputSize` is -1 if unknown.
StepCell denseCell(Call& call, int64_t inputSize);
Slots denseCellSlots(const LayerSpec& layer, Version version);

/// A ConvLSTM's step on states with their channels first. Its input is already convolved.
StepCell convolutionalCell(Call& call);
Value* convolveSteps(Call& call, Value* steps);

}  // namespace cellfuse::keras
