#pragma once

#include "ir/cell.h"

namespace cellfuse {

/// Whether an LSTM's input gate is 1 minus its forget gate, as sigmoid(-a) is 1 - sigmoid(a).
bool hasCoupledGates(const CellSpec& spec);

}  // namespace cellfuse
