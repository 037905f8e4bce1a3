#pragma once

#include <map>

#include "cells/match/equations.h"

// Turns affine expressions into the matrices of a cell.

namespace cellfuse::cells {

/// The columns of each input that are read, in rising order. Side by side they make the cell's x.
using InputColumns = std::map<int, Ints>;

InputColumns inputColumnsOf(const std::vector<Expr>& exprs);

/// An offset that takes a large mean off an input must come before the rounding of the products.
/// It may become a bias while its terms in one sum add up to no more than this in magnitude, which
/// keeps the error below 1e-6.
inline constexpr double kLargestShift = 16;

/// Whether `expr` has an input as a term of its own, not inside a product with a matrix.
bool hasBareInput(const Expr& expr);

/// y = x w' + h r' + bias, in float32.
struct AffineMap {
  Tensor w;
  Tensor r;
  Tensor bias;
  /// For each row, the magnitudes of the inputs' offsets that went through a matrix into its bias.
  Tensor shift;
};

/// The map whose rows are the columns of `exprs`, one after the other. If no input is read, x is
/// one column that counts for nothing.
Result<AffineMap> affineMapOf(const std::vector<Expr>& exprs, const InputColumns& inputs,
                              int64_t stateWidth);

Result<CellSpec> specOf(const Equations& equations, int64_t stateWidth, DType dtype);

}  // namespace cellfuse::cells
