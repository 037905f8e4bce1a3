#pragma once

#include "ir/cell.h"
#include "rewrite/builder.h"

namespace cellfuse::cells {

/// The cell's results from one Scan, with the product of its input computed before it.
Values expandCell(Builder& b, const Cell& cell);

}  // namespace cellfuse::cells
