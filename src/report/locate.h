#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "cellfuse/layer.h"
#include "cellfuse/picture.h"
#include "report/sketch.h"

namespace cellfuse::report {

/// The unrolled steps that became one cell.
struct FusedSteps {
  int64_t count = 0;
  std::vector<std::string> nodeNames;
};
/// By the name of the cell.
using StepsByCell = std::map<std::string, FusedSteps, std::less<>>;

/// Where a layer lies in a sketch.
struct Place {
  size_t layer = 0;
  /// Whatever lies between two of them belongs to the layer too.
  std::vector<size_t> items;
  int64_t steps = 0;
};

/// Finds layers by their names, which every rewrite hands on. Returns at most as many as a picture
/// can show, in order, and none that it cannot find.
std::vector<Place> locateLayers(const Sketch& sketch, Side side, std::span<const Layer> layers,
                                const StepsByCell& steps);

/// Makes a block of each layer, and a few of everything that lies between two layers.
Picture collapse(const Sketch& sketch, const std::vector<Place>& places);

}  // namespace cellfuse::report
