#pragma once

#include "cells/normal_form.h"
#include "cells/weights.h"
#include "loops/step_guard.h"

// One step of a cell, as it stands in the graph.

namespace cellfuse::cells {

/// A value that is read as (a part of) a cell's x.
struct Input {
  Rows rows;
  Ints columns;
  /// It is computed from other inputs, which the step reads as well.
  bool isDerived = false;
};

/// Every input that `form` has met, by its role.
std::vector<Input> inputsOf(const NormalForm& form);
/// Those of which `columns` are read.
std::vector<Input> selectInputs(const std::vector<Input>& all, const InputColumns& columns);

/// Only an LSTM has c. A last step may lack hNext.
struct Step {
  Rows h, c;
  Rows hNext, cNext;
  std::vector<Input> inputs;
  /// The rows that take the step; all, if there is none.
  std::optional<RowFlag> flag;
};

/// Runs the step's own nodes and the cell on the same random numbers. Returns the largest
/// difference, or refuses if it is more than rounding.
Result<float> checkStep(const Step& step, const CellSpec& spec);
/// The same for rows = inputs w' + bias.
Result<float> checkAffineMap(const Rows& rows, const std::vector<Input>& inputs,
                             const AffineMap& map);

/// Refuses an element type for which runtimes have no fused kernel.
Status checkPrecision(DType dtype, const Location& loc);

/// Whether nothing depends on what `rows` holds where `flag` is false.
bool mattersOnlyUnder(const Rows& rows, const RowFlag& flag);

/// A cell's initial state: null for zeros, else [batch, width] for the batch of `x`.
Value* initialState(Builder& b, Value* initial, const Rows& like, Value* x);
/// `x`, spread over the batch of a state that no runtime will hold against it: one that is zero and
/// so left out, or one of a fixed size.
Value* inputFor(Builder& b, Value* x, Value* initial, const Rows& like);
/// `flags`, one for each row or one for all at each step, as a mask for `x`.
Value* maskFor(Builder& b, Value* flags, Value* x);

/// Keeps the more telling of two reasons why a step is not fused.
void keepTelling(std::optional<Refusal>& kept, const Refusal& other);

}  // namespace cellfuse::cells
