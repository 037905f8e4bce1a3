#pragma once

#include <string>
#include <vector>

#include "cellfuse/layer.h"

namespace cellfuse::report {

/// Plain text, in which _{...} is a subscript.
struct Equation {
  std::string left;
  std::string right;
  std::string meaning;
};

/// One step of a cell of the kind "LSTM", "GRU" or "RNN", and then the less usual functions in it.
std::vector<Equation> equationsOf(std::string_view kind, const CellInfo& cell);

}  // namespace cellfuse::report
