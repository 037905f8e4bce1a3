#pragma once

#include "cellfuse/layer.h"
#include "ir/cell.h"

namespace cellfuse::cells {

/// What the report needs to write the equations of a cell.
CellInfo infoOf(const CellSpec& spec, const Location& name);

std::vector<ActivationInfo> infosOf(const std::vector<Activation>& activations);

}  // namespace cellfuse::cells
