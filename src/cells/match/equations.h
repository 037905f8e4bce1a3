#pragma once

#include "cells/match/layer_norm.h"

// Recognises a cell by its equations (ir/cell.h), in the normal form.

namespace cellfuse::cells {

/// A cell whose weights are still affine expressions of its leaves.
struct Equations {
  CellKind kind = CellKind::Rnn;
  /// What each gate's activation is applied to, in the order of ir/cell.h. Peepholes are left out,
  /// and so is what a GRU's reset gate acts on.
  std::vector<Expr> gates;
  std::vector<Activation> activations;
  std::optional<float> clip;

  /// GRU: the candidate's recurrent part, as if the reset gate were 1.
  Expr reset;
  bool resetAfter = false;

  /// LSTM: empty, or for the gates i, o and u.
  std::vector<Coefficients> peepholes;
  /// LSTM: the projection, as an expression of the hidden state's leaf in place of its operand.
  std::optional<Expr> projection;
  /// LSTM: what the cell state is clipped at, and where.
  std::optional<float> cellClip;
  Location cellClipLoc;
  /// LSTM: empty, or for each gate what comes between its sum, peephole included, and activation.
  std::vector<LayerNorm> norms;
};

/// A step with one state, whose next value is `hNext`: a GRU or an RNN. Refusals have no place.
Result<Equations> matchSingleState(Atoms& atoms, const Expr& hNext);
/// A step with two states.
Result<Equations> matchLstm(Atoms& atoms, const Expr& hNext, const Expr& cNext);
/// Whether `cNext` alone is the update of an LSTM's cell state.
Status matchCellUpdate(Atoms& atoms, const Expr& cNext);

}  // namespace cellfuse::cells
