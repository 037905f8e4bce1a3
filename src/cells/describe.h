#pragma once

#include "cellfuse/layer.h"
#include "ir/cell.h"

namespace cellfuse::cells {

/// What the report needs to write the equations of a cell.
CellInfo infoOf(const CellSpec& spec, const Location& name);

std::vector<ActivationInfo> infosOf(const std::vector<Activation>& activations);

/// Completes a refusal of the matcher, which knows neither the layer's name nor the target's.
Diagnostic placed(Diagnostic refusal, const Location& layer, std::string_view targetName);

}  // namespace cellfuse::cells
