#pragma once

#include <vector>

#include "ir/graph.h"

namespace cellfuse::stream {

struct TimeAxis {
  Value* input;
  int axis;
};

/// The axes of the model's own inputs that its recurrent layers step along, or, if it has none, its
/// convolutions; and those that line up with them. This only proposes: the Planner proves.
std::vector<TimeAxis> findTimeAxes(const Graph& graph);

/// A cell, a Scan, a Loop, or one of ONNX's recurrent operators.
bool isRecurrent(const Node& node);

}  // namespace cellfuse::stream
