#pragma once

#include "ir/cell.h"
#include "rewrite/builder.h"

namespace cellfuse::lowering {

/// The cell's results from one Scan, with the product of its input computed before it.
Values expandCell(Builder& b, const Cell& cell);

}  // namespace cellfuse::lowering
