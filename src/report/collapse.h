#pragma once

#include <vector>

#include "cellfuse/picture.h"
#include "report/locate.h"
#include "report/sketch.h"

namespace cellfuse::report {

/// Makes a block of each layer, and a few of everything that lies between two layers.
Picture collapse(const Sketch& sketch, const std::vector<Place>& places);

}  // namespace cellfuse::report
